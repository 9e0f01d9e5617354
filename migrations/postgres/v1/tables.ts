import { SECOND_FINISHED } from './fragments.js';

/** For an index that ends with the id. Each page would be searched in vain for duplicates before it is split. */
const DISTINCT = 'WITH (deduplicate_items = off)';

/** `s` is the quoted schema name. Names use the "C" collation, which compares bytes and is much faster. */
export const tables = (s: string): string => `
CREATE TABLE ${s}.installation (
  id uuid NOT NULL DEFAULT gen_random_uuid() PRIMARY KEY,
  version integer NOT NULL
);
INSERT INTO ${s}.installation (version) VALUES (0);

-- A task is PROCESSING when its worker is set. A claim leaves the state 'ready', so it changes no indexed column
-- and is a heap-only update: half the cost of one that moves index entries.
CREATE TYPE ${s}.state AS ENUM ('ready', 'scheduled', 'blocked');
CREATE TYPE ${s}.finished_status AS ENUM ('COMPLETED', 'ERROR', 'CANCELLED');
CREATE SEQUENCE ${s}.task_id;

-- Unfinished tasks. Pages are left half empty for the claimed version of each row. The three columns that a claim
-- sets are next to each other, since the log leaves out what two versions begin and end with.
CREATE TABLE ${s}.task (
  id bigint NOT NULL DEFAULT nextval('${s}.task_id') PRIMARY KEY,
  run_at timestamptz NOT NULL,
  created_at timestamptz NOT NULL,
  priority integer NOT NULL,
  state ${s}.state NOT NULL,
  grouped boolean NOT NULL,
  type text COLLATE "C" NOT NULL,
  payload text NOT NULL,
  claim integer NOT NULL,
  started_at timestamptz,
  worker text COLLATE "C",
  retries integer,
  retry_count integer,
  interruptions integer,
  crashes integer,
  alone boolean,
  group_key text COLLATE "C", -- '' once a worker has put an ungrouped task in the shared group
  ref_table text COLLATE "C",
  ref_id text COLLATE "C",
  key text COLLATE "C",
  follows bigint, -- with a key: the task that a debounced successor follows, or 0
  unique_for interval,
  waits_for bigint, -- while blocked: the one dependency that is watched, or 0 before one is chosen
  runs_anyway boolean,
  context text,
  progress text,
  error_message text,
  attempts jsonb
) WITH (
  fillfactor = 45,
  autovacuum_vacuum_scale_factor = 0.02,
  autovacuum_vacuum_cost_delay = 0,
  vacuum_truncate = false -- truncating takes an exclusive lock, and the space is soon used again
);
-- The condition is always true. It keeps the index from queries that name no type: while the planner believes a table
-- to be empty, finding an id by reading the whole of this index costs the same as by the primary key.
CREATE INDEX task_claim_order ON ${s}.task (type, state, grouped, (-priority), id) ${DISTINCT} WHERE type IS NOT NULL;
CREATE INDEX task_scheduled ON ${s}.task (run_at) WHERE state = 'scheduled';
-- Read backwards, it gives the groups in name order and each one's newest task first, which is seldom a dead entry.
CREATE INDEX task_group_claim_order ON ${s}.task (type, state, group_key DESC, (-priority), id) ${DISTINCT}
  WHERE group_key IS NOT NULL;
CREATE INDEX task_group ON ${s}.task (group_key, type, id) ${DISTINCT} WHERE group_key IS NOT NULL;
CREATE INDEX task_ref ON ${s}.task (ref_table, ref_id) WHERE ref_id IS NOT NULL;
CREATE UNIQUE INDEX task_key ON ${s}.task (key, type, follows) WHERE key IS NOT NULL;
CREATE INDEX task_blocked ON ${s}.task (waits_for) WHERE waits_for IS NOT NULL;

-- Finished tasks. A COMPLETED task's last attempt is worker, started_at and finished_at; all others are in attempts.
CREATE TABLE ${s}.history (
  id bigint PRIMARY KEY,
  run_at timestamptz NOT NULL,
  created_at timestamptz NOT NULL,
  started_at timestamptz,
  finished_at timestamptz NOT NULL,
  priority integer NOT NULL,
  claim integer NOT NULL,
  status ${s}.finished_status NOT NULL,
  type text COLLATE "C" NOT NULL,
  payload text NOT NULL,
  worker text COLLATE "C",
  result text,
  retries integer,
  retry_count integer,
  group_key text COLLATE "C",
  ref_table text COLLATE "C",
  ref_id text COLLATE "C",
  key text COLLATE "C",
  unique_for interval,
  runs_anyway boolean,
  context text,
  progress text,
  error_message text,
  attempts jsonb
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX history_order ON ${s}.history (status, type, finished_at, id) ${DISTINCT} WHERE type IS NOT NULL;
-- A busy group's tasks of one second share an entry, so the index stays small. With one each it was a quarter of a settle.
CREATE INDEX history_group ON ${s}.history (group_key, ${SECOND_FINISHED}) WHERE group_key IS NOT NULL;
CREATE INDEX history_ref ON ${s}.history (ref_table, ref_id) WHERE ref_id IS NOT NULL;

-- The payloads of tasks, in either table, whose own is ''. They stay here, so that settling does not copy them.
CREATE TABLE ${s}.large_payload (
  task_id bigint PRIMARY KEY,
  payload text NOT NULL
);

DO $$ BEGIN
  ALTER TABLE ${s}.task ALTER payload SET COMPRESSION lz4;
  ALTER TABLE ${s}.history ALTER payload SET COMPRESSION lz4;
  ALTER TABLE ${s}.large_payload ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL; -- a server built without lz4
END $$;

-- How each claim's business transaction ended; the first insert wins. A committed outcome has no fenced_at, and is
-- removed with its claim. A fence stays until no worker can commit that claim any more.
CREATE TABLE ${s}.outcome (
  task_id bigint NOT NULL,
  claim integer NOT NULL,
  fenced_at timestamptz,
  result text,
  PRIMARY KEY (task_id, claim)
) WITH (vacuum_truncate = false);
CREATE INDEX outcome_fence ON ${s}.outcome (fenced_at) WHERE fenced_at IS NOT NULL;

CREATE TABLE ${s}.worker (
  id text COLLATE "C" PRIMARY KEY,
  started_at timestamptz NOT NULL,
  seen_at timestamptz NOT NULL,
  lease interval NOT NULL,
  retired boolean NOT NULL DEFAULT false,
  concurrency integer NOT NULL,
  running integer NOT NULL DEFAULT 0,
  handlers json NOT NULL
) WITH (fillfactor = 30);

-- One row for each claim statement. It stands in for an index on task.worker: every PROCESSING task is in one.
CREATE TABLE ${s}.receipt (
  worker text COLLATE "C" NOT NULL,
  id bigint GENERATED ALWAYS AS IDENTITY,
  task_ids bigint[] NOT NULL,
  PRIMARY KEY (worker, id)
) WITH (vacuum_truncate = false);
ALTER TABLE ${s}.receipt ALTER task_ids SET STORAGE EXTERNAL;

CREATE TABLE ${s}.gate (
  type text COLLATE "C" PRIMARY KEY,
  version bigint NOT NULL DEFAULT 0,
  reordered bigint NOT NULL DEFAULT 0, -- the version that an admin's last retry gave it
  paused boolean NOT NULL DEFAULT false,
  admitted int8multirange NOT NULL DEFAULT '{}' -- claimed under the type's limits; the next claim drops those that have ended
) WITH (fillfactor = 30);
ALTER TABLE ${s}.gate ALTER admitted SET STORAGE EXTERNAL;

CREATE TABLE ${s}.rate_start (
  type text COLLATE "C" NOT NULL,
  group_key text COLLATE "C" NOT NULL,
  expires_at timestamptz NOT NULL,
  starts integer NOT NULL,
  PRIMARY KEY (type, group_key, expires_at)
);
CREATE INDEX rate_start_expiry ON ${s}.rate_start ((expires_at AT TIME ZONE 'UTC'));

-- Keys of finished tasks, for uniqueFor.
CREATE TABLE ${s}.held_key (
  type text COLLATE "C" NOT NULL,
  key text COLLATE "C" NOT NULL,
  task_id bigint NOT NULL,
  expires_at timestamptz NOT NULL,
  PRIMARY KEY (type, key)
);
CREATE INDEX held_key_expiry ON ${s}.held_key ((expires_at AT TIME ZONE 'UTC'));

-- Kept until the child is deleted.
CREATE TABLE ${s}.dependency (
  child bigint NOT NULL,
  parent bigint NOT NULL,
  PRIMARY KEY (child, parent)
);
CREATE INDEX dependency_children ON ${s}.dependency ((-parent));

CREATE TABLE ${s}.schedule (
  name text COLLATE "C" PRIMARY KEY,
  type text COLLATE "C" NOT NULL,
  cron text NOT NULL,
  time_zone text NOT NULL,
  payload text NOT NULL,
  missed text NOT NULL,
  priority integer NOT NULL,
  group_key text COLLATE "C",
  paused boolean NOT NULL DEFAULT false,
  next_at timestamptz NOT NULL,
  last_at timestamptz,
  last_task_id bigint
);
CREATE INDEX schedule_next ON ${s}.schedule (next_at, name) WHERE NOT paused;

CREATE TABLE ${s}.activity (
  at timestamptz NOT NULL,
  type text COLLATE "C" NOT NULL,
  completed bigint NOT NULL,
  failed bigint NOT NULL,
  run_ms double precision NOT NULL,
  max_run_ms double precision NOT NULL,
  wait_ms double precision NOT NULL,
  PRIMARY KEY (at, type)
);
`;
