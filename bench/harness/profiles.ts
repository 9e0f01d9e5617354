import { writeFile } from 'node:fs/promises';
import { Session } from 'node:inspector/promises';
import type { Database } from './database.ts';

export async function startCpuProfile(path: string): Promise<() => Promise<void>> {
  const session = new Session();
  session.connect();
  await session.post('Profiler.enable');
  await session.post('Profiler.start');
  return async () => {
    const { profile } = await session.post('Profiler.stop');
    session.disconnect();
    await writeFile(path, JSON.stringify(profile));
    console.log(`CPU profile: ${path}`);
  };
}

const TOP_STATEMENTS_SQL = `
  SELECT format('%s %s %s %s %s %s  %s',
    lpad(calls::text, 7), lpad(rows::text, 8),
    lpad(round((total_exec_time * 1000 / $1)::numeric, 2)::text, 9),
    lpad(round((total_plan_time * 1000 / $1)::numeric, 2)::text, 9),
    lpad(round((shared_blks_hit + shared_blks_read) / $1::numeric, 2)::text, 8),
    lpad(round(wal_bytes / $1::numeric)::text, 7),
    CASE WHEN toplevel THEN '' ELSE '(nested) ' END || left(btrim(regexp_replace(query, '\\s+', ' ', 'g')), 160)) AS line
  FROM pg_stat_statements ORDER BY total_exec_time + total_plan_time DESC LIMIT 12`;

export async function startStatementProfile(database: Database): Promise<(taskCount: number) => Promise<void>> {
  const [start] = await database.query('SELECT pg_current_wal_insert_lsn() AS lsn, pg_stat_statements_reset()');
  return async (taskCount) => {
    const [wal] = await database.query<{ bytes: string }>('SELECT pg_current_wal_insert_lsn() - $1 AS bytes', [
      start!.lsn,
    ]);
    console.log(
      `WAL: ${Math.round(Number(wal!.bytes) / taskCount)} bytes per task. Times, buffers and WAL below are per task.`,
    );
    console.log('  calls     rows   exec µs   plan µs  buffers   WAL B  statement');
    for (const { line } of await database.query(TOP_STATEMENTS_SQL, [taskCount])) console.log(line);
  };
}
