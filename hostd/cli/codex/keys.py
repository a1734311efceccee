"""Every top-level key of Codex's config.toml, by what the import does with it.

A test compares these with the keys that the real Codex reports.
"""

_SAME = """
    model model_provider model_providers openai_base_url model_context_window
    model_auto_compact_token_limit model_reasoning_effort model_max_output_tokens
    developer_instructions project_doc_max_bytes profile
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
    "the chat keeps what you type in the file `history` of hostd's home": "history",
}
DROPPED = {key: why for why, keys in _HARMLESS.items() for key in keys.split()}
"""Without them an agent can do nothing more. Each has the reason that the user is told."""

KNOWN = SAME | TRANSLATED | DROPPED.keys()
