-- The public views, made afresh after every migration. Each covers every run.
-- `schema.py` gives each a twin in `main` that shows only each audit's latest run.

-- What each run lists, and in which `place`. These two are private, like the tables in `store`.
CREATE SCHEMA IF NOT EXISTS in_run;

CREATE OR REPLACE VIEW in_run.units AS
SELECT run_id, audit, study, parent, estimand, term, key, part, rank, listed.rowid AS place
FROM store.runs JOIN store.run_units AS listed USING (run_id);

CREATE OR REPLACE VIEW in_run.pools AS
SELECT run_id, audit, estimand, term, parent, key, listed.rowid AS place
FROM store.runs JOIN store.run_pools AS listed USING (run_id);

-- A run whose status is 'failed' could read nothing. `shown_run_id` is then the last that could.
CREATE OR REPLACE VIEW all_runs.runs AS
SELECT *,
    lag(run_id) OVER in_order AS previous_run_id,
    run_id = max(run_id) OVER (PARTITION BY audit) AS is_latest,
    max(run_id) FILTER (status <> 'failed') OVER in_order AS shown_run_id
FROM store.runs WINDOW in_order AS (PARTITION BY audit ORDER BY run_id) ORDER BY run_id;

CREATE OR REPLACE VIEW all_runs.studies AS
SELECT run_id, audit, listed.* EXCLUDE run_id
FROM store.runs JOIN store.run_studies AS listed USING (run_id)
ORDER BY run_id, listed.rowid;

CREATE OR REPLACE VIEW all_runs.rankings AS
SELECT run_id, audit, listed.* EXCLUDE (run_id, part),
    units.* EXCLUDE (key, rank_key, summary, stated_shift), part
FROM store.runs JOIN store.run_units AS listed USING (run_id) JOIN store.units USING (key)
ORDER BY run_id, parent NULLS FIRST, rank, listed.rowid;

CREATE OR REPLACE VIEW all_runs.history AS
SELECT run_id, started_at, rankings.* EXCLUDE run_id
FROM all_runs.rankings JOIN store.runs USING (run_id) ORDER BY run_id, parent NULLS FIRST, rank;

CREATE OR REPLACE VIEW all_runs.s_values AS
SELECT listed.* EXCLUDE (key, part, rank, place), s_values.*, part
FROM in_run.units AS listed JOIN store.s_values USING (key)
ORDER BY run_id, parent NULLS FIRST, rank, place, ordinal;

CREATE OR REPLACE VIEW all_runs.cells AS
SELECT listed.* EXCLUDE (key, part, rank, place), cells.*, part
FROM in_run.units AS listed JOIN store.cells USING (key)
ORDER BY run_id, parent NULLS FIRST, rank, place, ordinal;

CREATE OR REPLACE VIEW all_runs.movers AS
SELECT listed.* EXCLUDE (key, part, rank, place), movers.*, part
FROM in_run.units AS listed JOIN store.movers USING (key)
ORDER BY run_id, parent NULLS FIRST, rank, place, ordinal;

CREATE OR REPLACE VIEW all_runs.shift_curves AS
SELECT listed.* EXCLUDE (key, part, rank, place), curves.*, part
FROM in_run.units AS listed JOIN store.curves USING (key)
ORDER BY run_id, parent NULLS FIRST, rank, place, ordinal;

-- Without an estimand, the rows were passed over in reading. With one, that unit's fit dropped them.
CREATE OR REPLACE VIEW all_runs.dropped_rows AS
SELECT run_id, audit, study, parent, estimand, term, reason, column_name, rows, part
FROM store.runs JOIN (
    SELECT * FROM store.run_passed_over JOIN store.run_studies USING (run_id, study)
    UNION ALL BY NAME SELECT * FROM store.run_units JOIN store.dropped USING (key)
) USING (run_id)
ORDER BY run_id, study, estimand NULLS FIRST, term, ordinal, reason;

CREATE OR REPLACE VIEW all_runs.failures AS
SELECT run_id, audit, listed.* EXCLUDE (run_id, kind)
FROM store.runs JOIN store.run_problems AS listed USING (run_id) WHERE kind = 'failure'
ORDER BY run_id, listed.rowid;

CREATE OR REPLACE VIEW all_runs.skipped AS
SELECT run_id, audit, listed.* EXCLUDE (run_id, kind)
FROM store.runs JOIN store.run_problems AS listed USING (run_id) WHERE kind = 'skipped'
ORDER BY run_id, listed.rowid;

CREATE OR REPLACE VIEW all_runs.changes AS
SELECT run_id, audit, previous_run_id, listed.* EXCLUDE (run_id, previous_run_id)
FROM store.runs JOIN store.run_changes AS listed USING (run_id)
ORDER BY run_id, listed.rowid;

CREATE OR REPLACE VIEW all_runs.transfers AS
SELECT run_id, audit, listed.* EXCLUDE run_id, transfers.* EXCLUDE key
FROM store.runs JOIN store.run_transfers AS listed USING (run_id) JOIN store.transfers USING (key)
ORDER BY run_id, listed.rowid;

CREATE OR REPLACE VIEW all_runs.balance AS
SELECT run_id, audit, listed.* EXCLUDE run_id,
    balance.* EXCLUDE (key, source, target, weighted, shown_as),
    balance.source AS source_value, balance.target AS target_value, weighted AS weighted_value,
    shown_as
FROM store.runs JOIN store.run_transfers AS listed USING (run_id) JOIN store.balance USING (key)
ORDER BY run_id, listed.rowid, ordinal;

CREATE OR REPLACE VIEW all_runs.transfer_changes AS
SELECT run_id, audit, listed.* EXCLUDE run_id, explained.* EXCLUDE key
FROM store.runs JOIN store.run_transfers AS listed USING (run_id)
JOIN store.transfer_changes AS explained USING (key)
ORDER BY run_id, listed.rowid, ordinal;

CREATE OR REPLACE VIEW all_runs.meta_analyses AS
SELECT listed.* EXCLUDE (key, place), pools.*
FROM in_run.pools AS listed JOIN store.pools USING (key) ORDER BY run_id, place;

CREATE OR REPLACE VIEW all_runs.meta_studies AS
SELECT listed.* EXCLUDE (key, place), pool_studies.*
FROM in_run.pools AS listed JOIN store.pool_studies USING (key) ORDER BY run_id, place, ordinal;

CREATE OR REPLACE VIEW all_runs.meta_moderators AS
SELECT listed.* EXCLUDE (key, place), pool_moderators.*
FROM in_run.pools AS listed JOIN store.pool_moderators USING (key) ORDER BY run_id, place, ordinal;

CREATE OR REPLACE VIEW all_runs.meta_directions AS
SELECT listed.* EXCLUDE (key, place), pool_directions.*
FROM in_run.pools AS listed JOIN store.pool_directions USING (key) ORDER BY run_id, place, ordinal;

CREATE OR REPLACE VIEW all_runs.meta_ranges AS
SELECT listed.* EXCLUDE (key, place), pool_ranges.*
FROM in_run.pools AS listed JOIN store.pool_ranges USING (key) ORDER BY run_id, place, ordinal;

CREATE OR REPLACE VIEW all_runs.meta_backtests AS
SELECT listed.* EXCLUDE (key, place), pool_backtests.*
FROM in_run.pools AS listed JOIN store.pool_backtests USING (key) ORDER BY run_id, place, ordinal;
