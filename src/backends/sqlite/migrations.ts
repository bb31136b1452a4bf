// Step n takes a file from format version n to n + 1, and a new file takes every step. A step that has been released
// never changes: add another. Format 2 replaces every table of format 1 but three: holdfast_format,
// holdfast_queues, and holdfast_cursors, which becomes holdfast_schedules.

const FORMAT_1 = `
  CREATE TABLE holdfast_format (version INTEGER NOT NULL);
  INSERT INTO holdfast_format VALUES (0);

  CREATE TABLE holdfast_queues (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    paused INTEGER NOT NULL DEFAULT 0,
    owner INTEGER                 -- the worker that has the queue to itself
  );

  -- SQLite rewrites a whole row to change one column, so a job's state is kept apart from the job.
  -- Each job has one small row, either in holdfast_line or in holdfast_claims.
  CREATE TABLE holdfast_jobs (
    seq INTEGER PRIMARY KEY,
    queue INTEGER NOT NULL,
    due_at INTEGER NOT NULL,      -- for a dead letter, when it died
    priority INTEGER NOT NULL,
    enqueued_at INTEGER NOT NULL,
    unfinished_runs INTEGER,      -- set once a worker has died with the job in hand
    unique_key TEXT,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    headers TEXT,                 -- a JSON object
    body BLOB NOT NULL            -- text or bytes
  );
  CREATE UNIQUE INDEX holdfast_jobs_unique ON holdfast_jobs (queue, unique_key) WHERE unique_key IS NOT NULL;

  CREATE TABLE holdfast_line (
    queue INTEGER NOT NULL,
    state INTEGER NOT NULL,       -- 0 ready, 1 held, 2 dead
    rank INTEGER NOT NULL,        -- minus the priority if ready, and otherwise 0
    due_at INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    PRIMARY KEY (queue, state, rank, due_at, seq)
  ) WITHOUT ROWID;
  CREATE TABLE holdfast_claims (seq INTEGER PRIMARY KEY, queue INTEGER NOT NULL, worker INTEGER NOT NULL);

  CREATE TABLE holdfast_workers (id INTEGER PRIMARY KEY);
  CREATE TABLE holdfast_cursors (
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (queue, name)
  ) WITHOUT ROWID;
  `;

const FORMAT_2_TABLES = `
  ALTER TABLE holdfast_jobs RENAME TO holdfast_old_jobs;
  ALTER TABLE holdfast_claims RENAME TO holdfast_old_claims;
  ALTER TABLE holdfast_cursors RENAME TO holdfast_schedules;
  ALTER TABLE holdfast_workers RENAME TO holdfast_old_workers;

  -- A job as it was enqueued. SQLite rewrites a whole row to change one column, so this one is never updated.
  CREATE TABLE holdfast_jobs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    queue INTEGER NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    enqueued_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    needs_envelope INTEGER NOT NULL,
    details TEXT,                 -- a JSON object, which store/rows.ts describes
    body BLOB NOT NULL            -- text or bytes
  );

  -- What has become of a job since. If it has a row here, that goes before the same columns of holdfast_jobs.
  CREATE TABLE holdfast_states (
    seq INTEGER PRIMARY KEY,
    queue INTEGER NOT NULL,
    state INTEGER NOT NULL,       -- as in holdfast_index. A held job that has become ready may still show as held
    due_at INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    ended_at INTEGER,
    keep INTEGER,                 -- milliseconds, or NULL for the default
    details TEXT,
    result BLOB
  );

  -- Every job that is not running, in the order in which it is claimed, listed or pruned.
  CREATE TABLE holdfast_index (
    queue INTEGER NOT NULL,
    state INTEGER NOT NULL,       -- 0 ready, 1 held, 2 dead, 3 done, 4 dropped, 5 cancelled
    rank INTEGER NOT NULL,        -- minus the priority if ready, the keep if finished, and otherwise 0
    time INTEGER NOT NULL,        -- when it is due, or when it ended
    seq INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    held_at INTEGER,              -- when it began to be held, if that is for a span of time
    PRIMARY KEY (queue, state, rank, time, seq)
  ) WITHOUT ROWID;

  CREATE TABLE holdfast_claims (
    seq INTEGER PRIMARY KEY,
    queue INTEGER NOT NULL,
    worker INTEGER NOT NULL,
    since INTEGER NOT NULL,
    cancelled INTEGER             -- set if the job has been cancelled, until its worker has let go of it
  );
  CREATE INDEX holdfast_claims_cancelled ON holdfast_claims (worker) WHERE cancelled;

  CREATE TABLE holdfast_unique (
    queue INTEGER NOT NULL,
    key TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (queue, key)
  ) WITHOUT ROWID;

  CREATE TABLE holdfast_workers (id INTEGER PRIMARY KEY, description TEXT NOT NULL, last_seen INTEGER NOT NULL);

  -- The latest time that any process has seen.
  CREATE TABLE holdfast_clock (latest INTEGER NOT NULL);
  INSERT INTO holdfast_clock VALUES (0);
`;

const countIn = (header: string): string =>
  `iif(headers ->> '$."${header}"' GLOB '*[^0-9]*', NULL, min(CAST(headers ->> '$."${header}"' AS INTEGER), 1 << 52))`;
const integerAt = (index: number): string =>
  `iif(json_type(fields, '$[${index}]') = 'integer', fields ->> ${index}, NULL)`;

// Format 1 kept a job's counters in its envelope, and a message's in its headers. The bodies stay as they are.
// A message can have a whole envelope as its payload. It is told from a job by having that envelope's id under another name.
// The LIMITs keep SQLite from merging the queries, which would parse each body many times.
const FORMAT_2_JOBS = `
  INSERT INTO holdfast_jobs
  SELECT seq, queue, coalesce(fields ->> 0, id), coalesce(fields ->> 1, name), coalesce(${integerAt(3)}, enqueued_at), due_at, priority, 0,
    iif(headers IS NULL AND unique_key IS NULL AND crashes IS NULL AND fields ->> 7 IS NULL AND attempt = 1 AND deferrals = 0, NULL,
      json_patch('{}', json_object(
        'headers', json(headers),
        'correlationId', iif(fields IS NULL, headers ->> '$."correlation-id"', fields ->> 7),
        'attempt', nullif(attempt, 1),
        'deferrals', nullif(deferrals, 0),
        'basePriority', coalesce(${integerAt(6)}, ${countIn('x-holdfast-base-priority')}, iif(deferrals > 0, 0, NULL)),
        'uniqueKey', unique_key,
        'crashes', crashes))),
    body
  FROM (
    SELECT *,
      coalesce(fields ->> 2, ${countIn('x-ruststream-retry-count')} + 1, 1) AS attempt,
      coalesce(${integerAt(4)}, iif(fields IS NULL, ${countIn('x-holdfast-deferrals')}, NULL), 0) AS deferrals,
      unfinished_runs + 1 AS crashes
    FROM (
      SELECT *,
        iif(json_type(found, '$[0]') = 'text' AND json_type(found, '$[1]') = 'text' AND json_type(found, '$[2]') = 'integer'
          AND (found ->> 1 = name OR found ->> 0 <> id), found, NULL) AS fields
      FROM (
        SELECT *, iif(json_valid(CAST(body AS TEXT)), json_extract(CAST(body AS TEXT), '$.job_id', '$.job_type', '$.attempt',
          '$.enqueued_at_ms', '$.deferrals', '$.priority', '$.base_priority', '$.correlation_id'), NULL) AS found
        FROM holdfast_old_jobs LIMIT -1 OFFSET 0
      ) LIMIT -1 OFFSET 0
    ) LIMIT -1 OFFSET 0
  );
  CREATE INDEX holdfast_jobs_by_id ON holdfast_jobs (queue, id);

  INSERT INTO holdfast_index SELECT queue, state, rank, due_at, seq, priority, NULL FROM holdfast_line;
  -- The workers are all dead, and the next one that starts rescues their jobs.
  INSERT INTO holdfast_workers SELECT id, '{"host":"unknown","pid":0,"queues":[],"startedAt":0}', 0 FROM holdfast_old_workers;
  INSERT INTO holdfast_claims SELECT seq, c.queue, worker, due_at, NULL FROM holdfast_old_claims c JOIN holdfast_jobs USING (seq);
  INSERT INTO holdfast_states
    SELECT seq, j.queue, 2, j.due_at, j.priority, j.due_at, NULL, details, NULL
    FROM holdfast_line JOIN holdfast_jobs j USING (seq) WHERE state = 2;
  INSERT INTO holdfast_unique SELECT queue, unique_key, seq FROM holdfast_old_jobs WHERE unique_key IS NOT NULL;

  -- A 0.1.0 producer that still has the file open finds its tables gone, so its calls fail and nothing is lost.
  DROP TABLE holdfast_old_jobs;
  DROP TABLE holdfast_old_claims;
  DROP TABLE holdfast_old_workers;
  DROP TABLE holdfast_line;
`;

export const MIGRATIONS: readonly string[] = [FORMAT_1, FORMAT_2_TABLES + FORMAT_2_JOBS];
