"""Every key of Codex's config.toml, by what the import does with it.

A test compares these with the keys that the real Codex reports.
"""

from collections.abc import Iterator

from hostd.config.schema import ProviderConfig
from hostd.translation.plan import Table

from . import features

_SAME = """
    model model_provider model_providers openai_base_url model_context_window
    model_auto_compact_token_limit model_reasoning_effort model_max_output_tokens
    developer_instructions project_doc_max_bytes profile history
"""
SAME = frozenset(_SAME.split())
"""They have the same name and meaning here."""

_TRANSLATED = """
    approval_policy sandbox_mode sandbox_workspace_write default_permissions permissions
    shell_environment_policy web_search tools features agents memories skills mcp_servers projects
    profiles hooks notify forced_login_method forced_chatgpt_workspace_id
"""
TRANSLATED = frozenset(_TRANSLATED.split())
"""They can restrict something, or have another form here."""

_HARMLESS = {
    "it tunes Codex's own prompts and requests": """
        instructions compact_prompt experimental_compact_prompt_file model_instructions_file
        experimental_instructions_file personality review_model plan_mode_reasoning_effort
        model_reasoning_summary model_supports_reasoning_summaries model_reasoning_summary_format
        model_verbosity model_catalog_json model_auto_compact_token_limit_scope service_tier
        model_post_turn_compact_threshold_percent responses responses_api_metadata oss_provider
        include_apps_instructions include_collaboration_mode_instructions tool_output_token_limit
        include_environment_context include_environment_context_time project_root_markers
        include_permissions_instructions project_doc_fallback_filenames disable_response_storage""",
    "it sets up Codex's own screen": """
        tui desktop notice file_opener hide_agent_reasoning show_raw_agent_reasoning $schema
        disable_paste_burst suppress_unstable_features_warning check_for_update_on_startup""",
    "it is about Codex's own files, logins and processes": """
        log_dir sqlite_home rollout_trace experimental_thread_store thread_unload_delay_secs
        experimental_thread_store_endpoint allow_symlinked_codex_home cli_auth_credentials_store
        chatgpt_base_url preferred_auth_method mcp_oauth_callback_port mcp_oauth_callback_url
        mcp_oauth_credentials_store mcp_enterprise_managed_auth mcp_optional_startup_grace_ms
        background_terminal_max_timeout experimental_use_unified_exec_tool ghost_snapshot
        experimental_use_rmcp_client commit_attribution windows windows_wsl_setup_acknowledged""",
    "hostd does not have that feature, so it is off": """
        apps apps_mcp_product_sku plugins marketplaces tool_suggest browser_use computer_use goals
        code_mode js_repl_node_path js_repl_node_module_dirs cloud orchestrator daybreak audio
        realtime experimental_realtime_start_instructions experimental_realtime_ws_model
        experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt
        experimental_realtime_ws_base_url experimental_realtime_ws_startup_context""",
    "hostd sends no usage data unless you set that up": "analytics feedback otel",
    "you answer every approval here": "approvals_reviewer auto_review",
    "hostd starts no login shell": "allow_login_shell",
}
DROPPED = {key: why for why, keys in _HARMLESS.items() for key in keys.split()}
"""Without them an agent can do nothing more. Each has the reason that the user is told."""

KNOWN = SAME | TRANSLATED | DROPPED.keys()

_PROXY = (
    "enabled mode domains allowed_domains denied_domains mitm mitm_hooks credentials",
    # Where Codex's own proxy listens, and exceptions that hostd's does not make.
    """proxy_url socks_url enable_socks5 enable_socks5_udp transparent_tcp allow_upstream_proxy
    allow_local_binding unix_sockets allow_unix_sockets dangerously_allow_all_unix_sockets
    dangerously_allow_non_loopback_proxy credential_broker""",
)
# For each table, the keys that are carried over, and those without which an agent can do nothing
# more. `*` is a name that the user chooses. What lies below a key that has no entry is its value.
_TABLES = {
    "approval_policy": ("granular reject", ""),
    "approval_policy.granular": (
        "sandbox_approval rules",
        "mcp_elicitations request_permissions skill_approval",
    ),
    "sandbox_workspace_write": (
        "writable_roots network_access",
        "exclude_slash_tmp exclude_tmpdir_env_var",  # a session has its own /tmp
    ),
    "permissions.*": ("extends filesystem network credentials", "description workspace_roots"),
    "permissions.*.network": _PROXY,
    "shell_environment_policy": (
        "inherit set exclude include_only filters ignore_default_excludes",
        "experimental_use_profile",
    ),
    "history": ("persistence max_bytes", ""),
    "projects.*": ("trust_level", ""),
    "tools": ("web_search view_image update_plan experimental_request_user_input", ""),
    "tools.web_search": ("allowed_domains", "context_size location"),
    "agents": (
        "enabled max_depth max_threads max_concurrent_threads_per_session",
        """default_subagent_model default_subagent_reasoning_effort interrupt_message
        job_max_runtime_seconds""",
    ),
    "agents.*": ("", "description config_file nickname_candidates"),
    "memories": (
        "use_memories generate_memories disable_on_external_context",
        """version dual_write dedicated_tools max_raw_memories_for_consolidation max_unused_days
        max_rollout_age_days max_rollouts_per_startup min_rollout_idle_hours extract_model
        min_rate_limit_remaining_percent consolidation_model consolidation_service_tier""",
    ),
    "skills": ("config include_instructions", "bundled max_context_tokens"),
    "skills.config": ("name path enabled", ""),
    "hooks": (
        """state SessionStart SessionEnd UserPromptSubmit PreToolUse PermissionRequest PostToolUse
        PreCompact PostCompact SubagentStart SubagentStop Stop Interrupt PreModelRequest
        PostModelRequest""",
        "",
    ),
    "features": (
        """shell_tool view_image web_search web_search_request web_search_cached multi_agent collab
        multi_agent_v2 memories hooks codex_hooks network_proxy rollout_budget write_stdin_approval
        skip_host_skill_discovery""",
        " ".join(features.HARMLESS),
    ),
    "features.network_proxy": _PROXY,
    "features.multi_agent_v2": (
        "max_concurrent_threads_per_session",
        """enabled min_wait_timeout_ms max_wait_timeout_ms default_wait_timeout_ms tool_namespace
        usage_hint_enabled usage_hint_text root_agent_usage_hint_text subagent_usage_hint_text
        subagent_developer_instructions preserve_fork_prefix multi_agent_mode_hint_text
        hide_spawn_agent_metadata expose_spawn_agent_model_overrides wait_agent_enabled
        interrupt_at_item_boundary disable_native_tools disable_direct_message non_code_mode_only
        message_board_in_memory message_board_remote""",
    ),
    "model_providers.*": (
        " ".join(ProviderConfig.model_fields),
        """model_catalog_url env_key_instructions gateway_oauth aws project_id location capabilities
        credential_file websocket_connect_timeout_ms supports_websockets
        supports_standalone_web_search""",
    ),
    "mcp_servers.*": (
        """command args env env_vars cwd url http_headers env_http_headers bearer_token_env_var
        enabled required startup_timeout_sec startup_timeout_ms tool_timeout_sec enabled_tools
        disabled_tools scopes oauth oauth_resource tools default_tools_approval_mode environment_id
        experimental_environment""",
        """name auth bearer_token http_headers_helper omit_tools_from supports_parallel_tool_calls
        startup_readiness tool_input_schema_max_bytes autoApprove alwaysAllow""",
    ),
    "mcp_servers.*.tools.*": ("approval_mode", "output_token_limit"),
}
TABLES = {
    tuple(path.split(".")): (frozenset(carried.split()), frozenset(harmless.split()))
    for path, (carried, harmless) in _TABLES.items()
}


def not_carried(
    table: Table, path: tuple[str, ...] = (), pattern: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], object, bool]]:
    """Yield the path and value of each key that is not carried over, and whether it is harmless."""
    carried, harmless = TABLES.get(pattern, ((), ())) if path else (SAME | TRANSLATED, DROPPED)
    has_names = any(each[: len(pattern) + 1] == (*pattern, "*") for each in TABLES)
    for key, value in table.items():
        if key in harmless:
            yield (*path, key), value, True
        elif path == () and key == "profiles":
            for name, profile in value.items():
                for below, inner, safe in not_carried(profile):
                    yield (key, name, *below), inner, safe
        elif key in carried or (has_names and isinstance(value, dict)):
            inside = (*pattern, key if key in carried else "*")
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, dict) and any(t[: len(inside)] == inside for t in TABLES):
                    yield from not_carried(each, (*path, key), inside)
        else:
            yield (*path, key), value, False
