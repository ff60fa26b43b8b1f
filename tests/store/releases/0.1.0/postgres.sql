CREATE TABLE public.context_handoffs (
    session_id text NOT NULL,
    combo_name text NOT NULL,
    from_account text NOT NULL,
    summary text NOT NULL,
    key_decisions text NOT NULL,
    task_progress text NOT NULL,
    active_entities text NOT NULL,
    message_count integer NOT NULL,
    model text NOT NULL,
    warning_threshold_pct double precision NOT NULL,
    generated_at timestamp without time zone NOT NULL,
    expires_at timestamp without time zone NOT NULL
);
CREATE TABLE public.relay_deliveries (
    session_id text NOT NULL,
    combo_name text NOT NULL,
    delivery text NOT NULL,
    delivered_at timestamp without time zone NOT NULL
);
CREATE TABLE public.relay_migrations (
    name text NOT NULL
);
CREATE TABLE public.relay_quotas (
    account text NOT NULL,
    limit_name text NOT NULL,
    label text NOT NULL,
    quota text NOT NULL,
    seen_at timestamp without time zone NOT NULL
);
CREATE TABLE public.relay_sessions (
    session_id text NOT NULL,
    combo_name text NOT NULL,
    account text NOT NULL,
    tip text NOT NULL,
    state text NOT NULL,
    seen_at timestamp without time zone NOT NULL
);
INSERT INTO public.context_handoffs VALUES ('0198c0de-0000-7000-8000-000000000001', 'work', 'a', 'A parser for ''dates'', 100% «ünïcode» 日本語 🙂.', '["Keep \"it\" small.", "No \\ escapes."]', 'Half done;
the tests fail.', '["parser.py", "año.py"]', 30, 'gpt-5.5', 0.85, '2027-01-15 08:00:00.25', '2027-01-15 13:00:00.25');
INSERT INTO public.relay_deliveries VALUES ('0198c0de-0000-7000-8000-000000000001', 'work', '{"from_account":"z","to_account":"a","reason":"It hit its limit.","block":"<context_handoff>\n<session_summary>A &amp; B</session_summary>\n</context_handoff>","removed":["reasoning"],"handoff":{"from_account":"a","summary":{"summary":"A parser for ''dates'', 100% «ünïcode» 日本語 🙂.","task_progress":"Half done;\nthe tests fail.","key_decisions":["Keep \"it\" small.","No \\ escapes."],"active_entities":["parser.py","año.py"]},"message_count":30,"model":"gpt-5.5","threshold":85,"generated_at":1800000000.25,"expires_at":1800018000.25},"delivered_at":1799999940.25}', '2027-01-15 07:59:00.25');
INSERT INTO public.relay_migrations VALUES ('m001_handoffs');
INSERT INTO public.relay_migrations VALUES ('m002_sessions');
INSERT INTO public.relay_migrations VALUES ('m003_deliveries');
INSERT INTO public.relay_migrations VALUES ('m004_quotas');
INSERT INTO public.relay_quotas VALUES ('a', 'codex_mini', 'a@example.test', '{"windows":[{"used":88.5,"seconds":18000,"resets_at":1800000900.25}],"limit":"codex_mini","model":"mini","read_at":1800000000.25,"refused":true,"refused_until":1800000800.25}', '2027-01-15 08:00:00.25');
INSERT INTO public.relay_sessions VALUES ('0198c0de-0000-7000-8000-000000000001', 'work', 'a', 'tip', '{"account":"a","limit":"codex_mini","refused_by":"a","refused_at":1799999999.25,"resume_id":"root","billed_at":1799999998.25,"tip":"tip","block":"<context_handoff>\n<session_summary>A &amp; B</session_summary>\n</context_handoff>","block_is_stored":true,"summaries":[{"summary":"A parser for ''dates'', 100% «ünïcode» 日本語 🙂.","task_progress":"Half done;\nthe tests fail.","key_decisions":["Keep \"it\" small.","No \\ escapes."],"active_entities":["parser.py","año.py"]}],"ledger":{"requests":["Write a parser"],"requests_dropped":3,"work":{"files":[{"path":"old.py","deleted":true}],"files_dropped":1,"open_steps":[{"text":"Test it","started":true}],"steps_dropped":2,"failures":[{"command":"CI=1 make","folder":"/p","exit_code":2,"error":"No rule","checks":[{"text":"make","folder":"/p","settings":["CI=1"]}],"is_lookup":true,"similar_pass":"make a"}],"running":[["7",{"command":"make watch","folder":"/p"}]]},"last_answer":"It fails.","place":{"compaction":"c1","requests":1,"digest":"d1"}},"compacted_steps":40,"summarised_steps":70,"makers":{"d2":"z"},"removed":{"a":["d2"]},"owed":true,"stale":["d3"]}', '2027-01-15 08:00:00.25');
ALTER TABLE ONLY public.context_handoffs
    ADD CONSTRAINT context_handoffs_pkey PRIMARY KEY (session_id, combo_name);
ALTER TABLE ONLY public.relay_deliveries
    ADD CONSTRAINT relay_deliveries_pkey PRIMARY KEY (session_id, combo_name, delivered_at);
ALTER TABLE ONLY public.relay_migrations
    ADD CONSTRAINT relay_migrations_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.relay_quotas
    ADD CONSTRAINT relay_quotas_pkey PRIMARY KEY (account, limit_name);
ALTER TABLE ONLY public.relay_sessions
    ADD CONSTRAINT relay_sessions_pkey PRIMARY KEY (session_id, combo_name);
CREATE INDEX relay_sessions_seen_at ON public.relay_sessions USING btree (seen_at);
CREATE INDEX relay_sessions_tip ON public.relay_sessions USING btree (tip);
