-- The logs and their sums. They have no foreign keys, which would slow every insert, and no unique
-- key without a unit in it. Ids of units, arms and events compare as bytes.

CREATE SEQUENCE log_seq CACHE 1000;

-- A unit's enrolment. Its key makes stickiness true across processes.
CREATE TABLE exposure (
    phase_id bigint NOT NULL,
    epoch_id bigint NOT NULL,
    at timestamptz NOT NULL,
    probability float8,
    unit text COLLATE "C" NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    arm text COLLATE "C" NOT NULL,  -- Empty per request.
    attributes jsonb,
    PRIMARY KEY (unit, phase_id)
);
-- On an expression, so that only queries that ask for it get it. A new phase has no statistics, and
-- the planner would otherwise look for one unit by reading the whole phase.
CREATE INDEX exposure_phase ON exposure ((phase_id + 0));

CREATE TABLE decision (
    seq bigint NOT NULL DEFAULT nextval('log_seq'),
    id uuid NOT NULL,
    phase_id bigint NOT NULL,
    at timestamptz NOT NULL,
    model_version bigint,
    unit text COLLATE "C" NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    arms text[] COLLATE "C" NOT NULL,
    probabilities float8[],  -- Null in an import that had none.
    positions smallint[],  -- Null means 1, 2, 3 and so on.
    candidates json,  -- Null means every live arm.
    context json
);
CREATE INDEX decision_unit ON decision (phase_id, unit, at);

CREATE TABLE event (
    seq bigint NOT NULL DEFAULT nextval('log_seq'),
    project_id bigint NOT NULL,
    at timestamptz NOT NULL,
    experiment_id bigint,  -- Set whenever the event names an experiment or a decision.
    value float8,
    decision_id uuid,
    unit text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    id text COLLATE "C",
    arm text COLLATE "C",
    item text COLLATE "C",
    items text[] COLLATE "C",
    properties jsonb
);
-- The included columns let most metrics be computed without reading the table. There is no
-- index on time alone: on a table that looks small, the planner would take it for each unit.
CREATE INDEX event_unit ON event (unit, project_id, name, at) INCLUDE (experiment_id, value);

-- A 128-bit hash of the project, unit, name and id of each event that had an id.
CREATE TABLE event_key (
    key uuid PRIMARY KEY,
    day date NOT NULL DEFAULT current_date
);
CREATE INDEX event_key_day ON event_key USING brin (day);

-- Ids that are one unit share a root. Every member has a row, the root too.
CREATE TABLE alias (
    project_id bigint NOT NULL,
    unit text COLLATE "C" NOT NULL,
    root text COLLATE "C" NOT NULL,
    PRIMARY KEY (unit, project_id)
);
CREATE INDEX alias_root ON alias (root, project_id);

-- Units that were reported in a bucket or arm other than their stored one.
CREATE TABLE crossover (
    phase_id bigint NOT NULL,
    unit text COLLATE "C" NOT NULL,
    PRIMARY KEY (phase_id, unit)
);

-- Units whose events named an experiment that they had not entered.
CREATE TABLE stray (
    experiment_id bigint NOT NULL,
    unit text COLLATE "C" NOT NULL,
    PRIMARY KEY (experiment_id, unit)
);

-- Units to recompute, written in the commit that changed their logs. A touch for a project (events,
-- aliases, exclusions) is passed on to each phase that its units are in.
CREATE TABLE touch (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project_id bigint,
    experiment_id bigint,  -- With project_id: the experiment that the events named.
    phase_id bigint,
    series_id bigint,  -- With phase_id: for this series alone.
    since timestamptz NOT NULL,  -- The earliest time in what changed.
    due timestamptz,  -- Set when units with very many events are made to wait.
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    size integer GENERATED ALWAYS AS (cardinality(units)) STORED,
    bulk boolean NOT NULL DEFAULT false,  -- Part of a pass over all units, which live work overtakes.
    failed boolean NOT NULL DEFAULT false,  -- Its roll-up raised an error, and waits for a retry.
    units text[] COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
ALTER TABLE touch ALTER units SET STORAGE EXTERNAL;
CREATE INDEX touch_phase ON touch (phase_id, bulk, id);

-- A unit's one row: what it now adds to its cell.
CREATE TABLE unit_value (
    series_id bigint NOT NULL,
    slice timestamptz NOT NULL,
    y float8 NOT NULL,
    d float8 NOT NULL,
    x float8 NOT NULL,
    late integer NOT NULL,
    unmatched integer NOT NULL,
    standing smallint NOT NULL,  -- 0 excluded, 1 merged into another, 2 enrolled, 3 has a value.
    unit text COLLATE "C" NOT NULL,
    bins jsonb,
    PRIMARY KEY (series_id, unit)
);

-- One decision or listing event with what it earned, or an event that matched none.
CREATE TABLE showing (
    series_id bigint NOT NULL,
    at timestamptz NOT NULL,
    seq bigint NOT NULL,
    y float8 NOT NULL,
    d float8 NOT NULL,
    distance float8,
    miss smallint NOT NULL,  -- 0 a showing, 1 a late event, 2 an unmatched event.
    unit text COLLATE "C" NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    arm text COLLATE "C" NOT NULL,  -- The arm that listed the items. Empty if they are the arms.
    items text[] COLLATE "C" NOT NULL,
    positions smallint[],
    rewards float8[],  -- Null when no slot has earned anything.
    context text,
    PRIMARY KEY (series_id, unit, at, seq)
);
-- Partial for the same reason as exposure_phase: only queries that say `miss = 0` can get it.
CREATE INDEX showing_at ON showing (series_id, at) WHERE miss = 0;

-- The tables below only ever have differences added to them, so any two rows may be merged.

CREATE TABLE cell (
    series_id bigint NOT NULL,
    epoch_id bigint NOT NULL,
    slice timestamptz NOT NULL,
    enrolled bigint NOT NULL,
    units bigint NOT NULL,
    n bigint NOT NULL,
    nonzero bigint NOT NULL,
    late bigint NOT NULL,
    unmatched bigint NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    arm text COLLATE "C" NOT NULL,
    y numeric NOT NULL, yy numeric NOT NULL,
    d numeric NOT NULL, dd numeric NOT NULL, yd numeric NOT NULL,
    x numeric NOT NULL, xx numeric NOT NULL, xy numeric NOT NULL,
    PRIMARY KEY (series_id, slice, epoch_id, bucket, arm)
) WITH (fillfactor = 70);

-- A quantile metric's histogram, with the sums that its variance needs.
CREATE TABLE cell_bin (
    series_id bigint NOT NULL,
    epoch_id bigint NOT NULL,
    slice timestamptz NOT NULL,
    k bigint NOT NULL,
    kc bigint NOT NULL,
    kd bigint NOT NULL,
    bin integer NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    arm text COLLATE "C" NOT NULL,
    PRIMARY KEY (series_id, slice, epoch_id, bucket, arm, bin)
) WITH (fillfactor = 70);

-- Slots by the time that they were shown. The last four columns count each list once.
CREATE TABLE slot_tally (
    series_id bigint NOT NULL,
    slice timestamptz NOT NULL,
    position smallint NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    arm text COLLATE "C" NOT NULL,
    shown bigint NOT NULL,
    y float8 NOT NULL,
    yy float8 NOT NULL,
    lists bigint NOT NULL,
    earning bigint NOT NULL,
    with_distance bigint NOT NULL,
    distance float8 NOT NULL,
    PRIMARY KEY (series_id, slice, bucket, arm, position)
) WITH (fillfactor = 70);

-- Items by the hour that they were shown, and over the whole run under the hour '-infinity'.
CREATE TABLE item_tally (
    series_id bigint NOT NULL,
    hour timestamptz NOT NULL,
    shown bigint NOT NULL,
    y float8 NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    arm text COLLATE "C" NOT NULL,
    item text COLLATE "C" NOT NULL,
    PRIMARY KEY (series_id, hour, item, bucket, arm)
) WITH (fillfactor = 70);
