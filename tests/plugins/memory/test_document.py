import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd_memory.document import Fact, facts_in, with_facts, without
from hostd_memory.recall import most_relevant
from hostd_memory.screening import facts_from, said_by_user

lines = st.sampled_from(
    [
        *["# Memory", "## Project: /a", "### Notes", "## Other", "- mine", "prose", ""],
        *["<!-- c -->", "<!--", "-->", "  more", "```"],
    ]
)
facts = st.builds(
    Fact,
    st.sampled_from(["one", "two", "三"]),
    st.sampled_from([None, "/a", "/b  c"]),
    st.just("s"),
)


@given(
    st.lists(lines),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(facts, unique_by=lambda f: f.id),
)
def test_adding_keeps_each_line_and_each_fact_s_place(written, newline, added):
    text = newline.join(written)
    merged = with_facts(text, added)
    remaining = iter(merged.splitlines())
    assert all(line in remaining for line in written if line)
    assert {f.id for f in facts_in(merged) if f.learned} == {f.id for f in added}
    assert facts_in(without(merged, {f.id for f in added})) == facts_in(text)
    assert with_facts(merged, added) == merged


def test_an_edited_fact_is_the_user_s():
    text = with_facts("", [Fact("Likes tabs.", None, "s1")])
    assert facts_in(text.replace("tabs", "spaces")) == [Fact("Likes spaces.", None, "s1", False)]


def test_a_fact_may_take_several_lines_and_a_comment_is_none():
    text = "- Never:\n  - push\n<!--\n- old\n-->\n```sh\n# Project: /a\nmake\n```\n---\n- Last.\n"
    assert [(fact.text, fact.project) for fact in facts_in(text)] == [
        ("Never:\n  - push", None),
        ("```sh\n# Project: /a\nmake\n```", None),
        ("Last.", None),
    ]


def test_past_the_budget_the_topic_decides():
    known = [Fact("Deploys go through Argo."), *(Fact(f"The fact number {n}.") for n in range(99))]
    chosen = most_relevant(known, "mend the argo pipeline", 100)
    assert chosen[0] == known[0]
    assert sum(len(fact.text) for fact in chosen) <= 100


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("The key is sk-" + "a1" * 12, False),
        ("Connects to postgres://app:hunter@db/x", False),
        ("The admin password is Tr0ub4dor", False),
        ("Connects to redis://:hunter@cache", False),
        ("aws_secret_access_key = " + "aB3dE/" * 7, False),
        ("Signs with " + "aB3dEfGhiJkLm/" * 2 + "aB3dEfGhiJkL", False),
        ("Sets DB_PASS=hunter22", False),
        ("Sets PGPASSWORD=opensesame", False),
        ("Logs in with --password hunter22", False),
        ("The password for staging is Tr0ub4dor", False),
        ("Sends Authorization: Bearer 1a2b-3c4d-5e6f-7a8b", False),
        ("Maps take AIza" + "aB3d-_E" * 5, False),
        ("Uses eyJhbGciOiJub25lIn0.eyJhIjoxfQ.a-b_c", False),
        ("数据库密码是 hunter22", False),
        ("Sets max_tokens=100000 and bypass=enabled", True),
        ("Prefers bearer authentication; the password is in the vault.", True),
        ("The token is rotated weekly.", True),
        ("Keeps notes in /home/me/projects/company-2/documentation/notes.md", True),
    ],
)
def test_what_looks_like_a_secret_is_dropped(text, kept):
    assert bool(facts_from(f'```json\n{{"facts": ["{text}"]}}\n```', "s", "/p", str)) == kept


def test_no_part_of_a_key_is_read():
    pem = "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nwalrus/a\n-----END RSA"
    across_the_cut = " " * 3_985 + "sk-walrus" + "a1" * 12
    for text in (pem, across_the_cut):
        message = {"seq": 1, "type": "message", "role": "user", "text": text}
        assert "walrus" not in said_by_user([message], str)[1]
