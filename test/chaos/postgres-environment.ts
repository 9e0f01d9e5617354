import pg from 'pg';
import { startPostgres } from '../../tools/servers/postgres.ts';
import { startProxy } from '../../tools/servers/proxy.ts';
import { APP_NAME } from '../support/standalone-app.ts';
import type { ChaosEnvironment, FinishedTask } from './environment.ts';

const RECORDING_SQL = `
CREATE TABLE ledger (entry text);
CREATE TABLE finished_task (id bigint, type text, status text, started_at timestamptz, error text);
CREATE FUNCTION record_finished_tasks() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO public.finished_task SELECT id, type, status, started_at, error_message FROM inserted_rows;
  RETURN NULL;
END $$;
CREATE TRIGGER record_finished_tasks AFTER INSERT ON task_queue.history REFERENCING NEW TABLE AS inserted_rows
  FOR EACH STATEMENT EXECUTE FUNCTION record_finished_tasks()`;

const DISABLE_OUTCOMES_SQL = `
CREATE FUNCTION skip_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER skip_outcomes BEFORE INSERT ON task_queue.outcome
  FOR EACH ROW WHEN (NEW.fenced_at IS NULL) EXECUTE FUNCTION skip_row()`;

export async function startPostgresEnvironment(): Promise<ChaosEnvironment> {
  // A crash resets the statistics that trigger autovacuum, and this executeSql crashes the server every few seconds.
  const server = await startPostgres({ settings: { autovacuum_naptime: '2s' } });
  const proxy = await startProxy(server.url);
  const pool = new pg.Pool({ connectionString: server.url, max: 2 }).on('error', () => {});
  const executeSql = async (sql: string) => void (await pool.query(sql));
  const countRows = async (fromClause: string) =>
    Number((await pool.query(`SELECT count(*) FROM ${fromClause}`)).rows[0].count);

  return {
    url: server.url,
    proxy,
    patterns: {
      commit: '*/COMMIT',
      claimOrSettle: ['.claim_tasks_', '.claim_if_version_', '.complete_tasks_', '.settle_claims_'],
    },
    startRecording: () => executeSql(RECORDING_SQL),
    disableOutcomes: () => executeSql(DISABLE_OUTCOMES_SQL),
    terminateSessions: () =>
      executeSql(`SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity WHERE application_name = '${APP_NAME}'
        ORDER BY query_start DESC LIMIT 8) recent_sessions`),
    failOver: () => server.restart('immediate'),
    countBacklog: () => countRows(`task_queue.task WHERE type <> 'scheduled'`),
    countRetained: () => countRows('task_queue.history'),
    async readRecords() {
      const finishedTasks = await pool.query<FinishedTask>(
        `SELECT id, type, status, date_part('epoch', started_at) * 1000 AS "claimedAt", error FROM finished_task`,
      );
      const ledger = await pool.query<{ entry: string }>('SELECT entry FROM ledger');
      return { finishedTasks: finishedTasks.rows, ledger: ledger.rows.map(({ entry }) => entry) };
    },
    async stop() {
      await Promise.all([pool.end(), proxy.stop()]);
      await server.stop();
    },
  };
}
