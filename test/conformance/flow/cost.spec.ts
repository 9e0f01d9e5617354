import { afterEach, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import pg from 'pg';
import { postgresMigrationSql } from 'nestjs-task-queue/migrations';
import { startPostgres } from '../../../tools/servers/postgres.ts';
import { afterFile, describeWith } from '../../support/index.ts';

const TASK_COUNT = 100_000;
const SCHEDULE_COUNT = 10_000;
/** These settings make populating the tables cheaper, and affect neither plans nor block counts. */
const NO_DURABILITY = { fsync: 'off', full_page_writes: 'off', wal_level: 'minimal', max_wal_senders: '0' };

/**
 * The planner's statistics. `none`: never analyzed. `stale`: analyzed while the tables were empty. `emptied`: vacuum found
 * their pages empty, as in any idle queue. `fresh`: analyzed after the tables were populated.
 */
const STATISTICS = ['none', 'stale', 'emptied', 'fresh'] as const;

describeWith('postgres', 'the blocks that flow control reads, on PostgreSQL', () => {
  let url: string;
  let client: pg.Client;
  // The server is private, because other files' DDL would invalidate this session's caches and add catalog reads.
  beforeAll(async () => {
    const server = await startPostgres({ settings: { ...NO_DURABILITY, autovacuum: 'off' } });
    afterFile(server.stop);
    url = server.url;
  });
  afterEach(async () => {
    await client.query('DROP SCHEMA task_queue CASCADE');
    await client.end();
  });
  beforeEach(async () => {
    await (client = new pg.Client(url)).connect();
    await client.query(postgresMigrationSql());
    await client.query(`SET search_path = task_queue; SET synchronous_commit = off;
      INSERT INTO worker (id, started_at, seen_at, lease, concurrency, handlers) VALUES ('w', now(), now(), '1h', 1, '[]')`);
  });

  /** Executes and commits the SQL expression `call`. Returns its result and the number of blocks that it accessed. */
  async function measureBlocks(call: string): Promise<{ blocks: number; result: any }> {
    const { rows } = await client.query(
      `EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) SELECT set_config('test.result', to_json(${call})::text, false)`,
    );
    const { Plan } = rows[0]['QUERY PLAN'][0];
    const [{ result }] = (await client.query(`SELECT nullif(current_setting('test.result'), '')::json AS result`)).rows;
    return { blocks: Plan['Shared Hit Blocks'] + Plan['Shared Read Blocks'], result };
  }

  /** Inserts `count` tasks. Each column is an expression of `n`, which counts from 1. */
  function insertTasks(count: number, expressions: Record<string, string>) {
    const columns = {
      run_at: 'now()',
      created_at: 'now()',
      priority: '0',
      claim: '0',
      state: `'ready'`,
      grouped: String('group_key' in expressions),
      payload: `'null'`,
      ...expressions,
    };
    return client.query(
      `INSERT INTO task (${Object.keys(columns).join()}) SELECT ${Object.values(columns).join()} FROM generate_series(1, ${count}) n`,
    );
  }

  const formatQueryCandidates = (type: string, groups: number | 'NULL', ordered: boolean, rate = 'NULL') =>
    `query_candidates_v2('${type}', ${groups}, NULL, ${ordered}, 5, ${rate}, 0)`;
  const formatInsert = (task: object, parents = '') =>
    `insert_tasks_with_constraints_v2('${JSON.stringify([{ payload: 'null', ...task }])}', '{1}', '{${parents}}', NULL)`;
  const formatListGroups = (type: string, groups: string) =>
    `(SELECT json_agg(ids) FROM list_groups_v2('${type}', '{${groups}}', 5) l)`;
  const formatCompleteTask = (id: number) => `complete_tasks_v2(1, 1, '{${id}}', '{${id}}', NULL, false)`;
  const formatClaimSuccessor = (type: string, id: number, nextId: number) => `(SELECT json_agg(claimed)
    FROM claim_if_version_v2('w', '${type}', 1, '{[${nextId},${nextId}]}', NULL, NULL, NULL, 0, 9, '{[${id},${id}]}') claimed)`;
  const formatResolveDependents = (parentIds = '') => `resolve_dependents_v2('{${parentIds}}', NULL, 500)`;
  const listDueSchedules = `(SELECT json_agg(name) FROM list_due_schedules_v2('{}', now(), NULL, 200))`;

  /** Resolves dependents until none remain, and returns the total number of blocks. */
  async function resolveAllDependents(parentIds = ''): Promise<number> {
    for (let total = 0; ;) {
      const { blocks, result } = await measureBlocks(formatResolveDependents(parentIds));
      total += blocks;
      if (!result.hasMore) return total;
    }
  }

  async function triggerAllSchedules(): Promise<{ blocks: number; triggeredCount: number }> {
    const total = { blocks: 0, triggeredCount: 0 };
    for (let after = `'-infinity', ''`; ;) {
      const batch = await measureBlocks(
        `(SELECT json_agg(d) FROM list_due_schedules_v2('{}', now(), NULL, 200, ${after}) d)`,
      );
      if (!batch.result) return total;
      const triggers = batch.result.map(({ name, type, payload, next_at }: any) => ({
        name,
        expectedNextAt: next_at,
        nextAt: '9999-01-01Z',
        task: { type, payload, run_at: next_at, key: `@schedule:${name}` },
      }));
      const { blocks, result } = await measureBlocks(`trigger_schedules_v2('${JSON.stringify(triggers)}')`);
      total.blocks += batch.blocks + blocks;
      total.triggeredCount += result.updatedCount;
      after = `'${triggers.at(-1).expectedNextAt}', '${triggers.at(-1).name}'`;
    }
  }

  const addSchedules = (count: number, prefix: string, nextAt: string) =>
    client.query(`INSERT INTO schedule (name, type, cron, time_zone, payload, missed, priority, next_at)
      SELECT '${prefix}' || n, 'report', '@daily', 'UTC', 'null', 'once', 0, ${nextAt} FROM generate_series(1, ${count}) n`);

  describe.each(STATISTICS)('with statistics that are %s', (statistics) => {
    /** Runs every code path while the tables are nearly empty, so that plans are cached, and then calls `populate`. */
    async function warmUpAndPopulate(populate: () => Promise<unknown>) {
      if (statistics === 'stale') await client.query('VACUUM ANALYZE');
      const [parent, other] = [1, 2];
      for (const key of ['a', 'b'])
        await measureBlocks(formatInsert({ type: 'warm', key, group_key: 'g', unique_for_ms: 1 }));
      for (const run_on_dependency_failure of [true, null])
        await measureBlocks(
          formatInsert(
            { type: 'warm', after: `{${parent},${other}}`, run_on_dependency_failure },
            `${parent},${other}`,
          ),
        );
      for (const debounce of [true, true, null])
        await measureBlocks(formatInsert({ type: 'warm', key: 'd', debounce }));
      for (const groups of ['NULL', 16] as const)
        for (const ordered of [true, false])
          for (const rate of [`'type'`, `'group'`])
            await measureBlocks(formatQueryCandidates('warm', groups, ordered, rate));
      await measureBlocks(`claim_if_version_v2('w', 'warm', 0, '{[${parent},${parent}]}', 'group', 1, 1, 0, 9, NULL)`);
      await measureBlocks(formatListGroups('warm', 'g'));
      await measureBlocks(formatCompleteTask(parent));
      await measureBlocks(formatClaimSuccessor('warm', parent, other));
      await resolveAllDependents();
      await measureBlocks(`cancel_tasks_v2('{${other}}')`);
      await resolveAllDependents(`${parent},${other}`);
      await addSchedules(1, 'warm', 'now()');
      await triggerAllSchedules();
      await measureBlocks(`promote_due_tasks_v2('{}', 0, NULL, 2000)`);
      await measureBlocks(`prune_expired_v2('{"CANCELLED": 0}', 0, 0, 2000)`);
      await client.query(`SELECT setval('task_id', 1000)`);
      if (statistics === 'emptied') {
        for (const table of [
          'task',
          'history',
          'dependency',
          'schedule',
          'rate_limit_bucket',
          'unique_key_retention',
        ]) {
          await client.query(`DELETE FROM ${table}`);
          await client.query(`VACUUM (ANALYZE, TRUNCATE false) ${table}`);
        }
      }
      await populate();
      if (statistics !== 'fresh') return;
      await client.query('ANALYZE');
      // Planning reads the new statistics from the catalogs, once.
      for (const call of [
        formatQueryCandidates('warm', 16, true, `'group'`),
        `promote_due_tasks_v2('{}', 0, NULL, 2000)`,
      ])
        await measureBlocks(call);
    }

    async function expectMaxBlocks(maxBlocks: number, call: string) {
      const { blocks, result } = await measureBlocks(call);
      expect({ call, blocks: Math.max(blocks, maxBlocks) }).toEqual({ call, blocks: maxBlocks });
      return result;
    }

    it('are few for groups and keys, with 100,000 tasks behind one group and 20,000 groups', async () => {
      await warmUpAndPopulate(async () => {
        await insertTasks(TASK_COUNT, { type: `'hook'`, group_key: `'big'`, key: `'k' || n`, follows: '0' });
        await insertTasks(1, { type: `'hook'`, group_key: `'small'` });
        await insertTasks(20_000, { type: `'wide'`, group_key: `'g' || n` });
        await client.query(`INSERT INTO rate_limit_bucket SELECT 'wide', 'g' || n, now() + '1h', 1 FROM generate_series(1, 20000) n;
          INSERT INTO unique_key_retention SELECT 'hook', 'h' || n, n, now() + '1h' FROM generate_series(1, 20000) n`);
      });

      for (const ordered of [true, false]) {
        const { groups } = await expectMaxBlocks(200, formatQueryCandidates('hook', 16, ordered, `'group'`));
        expect(groups.map(({ name }: any) => name)).toEqual(['big', 'small']);
        await expectMaxBlocks(500, formatQueryCandidates('wide', 16, ordered, `'group'`));
      }
      await expectMaxBlocks(200, formatQueryCandidates('hook', 'NULL', false, `'type'`));
      await expectMaxBlocks(200, formatQueryCandidates('none', 16, true));
      await expectMaxBlocks(300, `claim_if_version_v2('w', 'hook', 0, '{[1001,1002]}', 'group', 1000, 5, 0, 9, NULL)`);
      expect((await expectMaxBlocks(200, formatQueryCandidates('hook', 16, true))).total.running).toBe(2);
      expect(await expectMaxBlocks(200, formatListGroups('hook', 'big,small'))).toEqual([
        '1001,1002,1003,1004,1005',
        `${1001 + TASK_COUNT}`,
      ]);
      expect(await expectMaxBlocks(150, formatCompleteTask(1002))).toMatchObject({ settledIds: null });
      expect(await expectMaxBlocks(150, formatClaimSuccessor('hook', 1002, 1003))).toMatchObject([
        { batch_id: expect.any(Number) },
      ]);
      for (const key of ['k500', 'h500', 'new']) await expectMaxBlocks(200, formatInsert({ type: 'hook', key }));
      for (const key of ['k501', 'newer'])
        await expectMaxBlocks(200, formatInsert({ type: 'hook', key, debounce: true }));
      await expectMaxBlocks(200, `promote_due_tasks_v2('{}', 0, NULL, 2000)`);
      await expectMaxBlocks(200, `prune_expired_v2('{"COMPLETED": 0}', 0, 0, 2000)`);
      await client.query(`DELETE FROM task WHERE id < ${TASK_COUNT / 2}`);
      expect(await expectMaxBlocks(200, `promote_due_tasks_v2('{}', 0, NULL, 2000, '{hook}')`)).toMatchObject({
        hasLimitedTasks: true,
      });
    });

    it('are few beside a fan-out of 100,000, and grow linearly for its release', async () => {
      await warmUpAndPopulate(async () => {
        await insertTasks(2, { type: `'parent'` });
        await insertTasks(TASK_COUNT, { type: `'child'`, state: `'blocked'`, waits_for: '1001' });
        await client.query(`INSERT INTO dependency SELECT id, 1001 FROM task WHERE type = 'child'`);
      });

      await expectMaxBlocks(200, `promote_due_tasks_v2('{}', 0, NULL, 2000)`);
      await expectMaxBlocks(200, `resolve_dependents_v2('{1001}', 0, 500)`);
      await expectMaxBlocks(200, formatInsert({ type: 'child', after: '{1002}' }, '1002'));
      await expectMaxBlocks(200, `cancel_tasks_v2('{1002}')`);
      await expectMaxBlocks(300, formatResolveDependents('1002'));
      await client.query(`SELECT archive_task_v2(1001, 'COMPLETED', NULL, NULL, NULL, NULL)`);
      const batches: any[] = [];
      for (let batch = 0; batch < 20; batch++)
        batches.push(await expectMaxBlocks(40 * 500, formatResolveDependents('1001')));
      expect(batches.filter(({ hasReleasedTasks, hasMore }) => hasReleasedTasks && hasMore)).toHaveLength(20);
    });

    it('grow linearly for a fan-in of 100,000, whose parents finish in descending order', async () => {
      await warmUpAndPopulate(() => insertTasks(TASK_COUNT, { type: `'part'` }));
      const parents = `ARRAY(SELECT generate_series(1001, ${1000 + TASK_COUNT}))::bigint[]`;
      const child = `json_build_array(json_build_object('type', 'sum', 'payload', 'null', 'after', ${parents}))`;
      await expectMaxBlocks(15 * TASK_COUNT, `insert_tasks_with_constraints_v2(${child}, '{1}', ${parents}, NULL)`);
      await expectMaxBlocks(6 * TASK_COUNT, formatResolveDependents());

      const completeRange = (from: number, to: number) =>
        client.query(`WITH deleted AS (DELETE FROM task WHERE id BETWEEN ${from} AND ${to} RETURNING *)
          INSERT INTO history (id, run_at, created_at, finished_at, priority, claim, status, type, payload)
          SELECT id, run_at, created_at, now(), 0, 1, 'COMPLETED', type, payload FROM deleted`);
      for (let lastId = 1000 + TASK_COUNT; lastId > 1000; lastId -= TASK_COUNT / 10) {
        await completeRange(lastId, lastId);
        await expectMaxBlocks(200, formatResolveDependents(String(lastId)));
        await completeRange(lastId - TASK_COUNT / 10 + 1, lastId);
        await expectMaxBlocks(TASK_COUNT, formatResolveDependents(String(lastId - 1)));
      }
      expect((await client.query(`SELECT state FROM task WHERE type = 'sum'`)).rows).toEqual([{ state: 'ready' }]);

      await client.query(`INSERT INTO history (id, run_at, created_at, finished_at, priority, claim, status, type, payload)
        SELECT -n, now(), now(), now(), 0, 1, 'COMPLETED', 'part', 'null' FROM generate_series(1, 3000) n`);
      let cursor: object | null = null;
      do {
        const call: string = `prune_expired_v2('{"COMPLETED": 0}', 0, 0, 2000, ${cursor && `'${JSON.stringify(cursor)}'`})`;
        ({ cursor } = await expectMaxBlocks(25 * 2_000, call));
      } while (cursor);
      expect((await client.query(`SELECT count(*)::integer FROM history WHERE type = 'part'`)).rows).toEqual([
        { count: TASK_COUNT },
      ]);
    });

    it('are few for 10,000 schedules that are not due, and grow linearly when they trigger', async () => {
      await warmUpAndPopulate(() => addSchedules(SCHEDULE_COUNT, 'tenant-', `now() + '1h'`));
      await expectMaxBlocks(100, `promote_due_tasks_v2('{}', 0, NULL, 2000)`);
      await expectMaxBlocks(100, listDueSchedules);

      await client.query(`UPDATE schedule SET next_at = now() WHERE name LIKE 'tenant-%'`);
      const { blocks, triggeredCount } = await triggerAllSchedules();
      expect(triggeredCount).toBe(SCHEDULE_COUNT);
      expect(blocks).toBeLessThan(60 * SCHEDULE_COUNT);
    });

    it('grow linearly when 10,000 schedules trigger behind 10,000 whose last task is unfinished', async () => {
      await warmUpAndPopulate(async () => {
        await addSchedules(SCHEDULE_COUNT, 'late-', `now() - interval '1h'`);
        await insertTasks(SCHEDULE_COUNT, { type: `'report'`, key: `'@schedule:late-' || n`, follows: '0' });
        await addSchedules(SCHEDULE_COUNT, 'tenant-', 'now()');
      });
      const { blocks, triggeredCount } = await triggerAllSchedules();

      expect(triggeredCount).toBe(SCHEDULE_COUNT);
      expect(blocks).toBeLessThan(80 * SCHEDULE_COUNT);
    });
  });
});
