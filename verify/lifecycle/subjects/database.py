# /// script
# dependencies = ["sqlalchemy"]
# ///
"""Opens an SQLAlchemy pool, and never returns a connection to it."""

import sqlalchemy

from runtime_bridge import hookimpl

CONNECTIONS = []


@hookimpl
def hostd_setup(bridge):
    engine = sqlalchemy.create_engine(f"sqlite:///{bridge.data_dir}/data.sqlite")

    def use():
        CONNECTIONS.append(connection := engine.connect())
        return connection.scalar(sqlalchemy.text("select 1"))

    bridge.add_method("database.use", use)
