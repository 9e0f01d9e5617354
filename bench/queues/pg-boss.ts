import { PgBoss, type Db, type Job, type JobResult, type SendOptions } from 'pg-boss';
import { AppPool, buildBookingQuery } from './bookings.ts';
import { POOL_SIZE, RETRY_DELAY_MS, type NewTask, type Payload, type Queue, type QueueOptions } from './queue.ts';
import type { TaskHandlers, WriteBookings } from './queue.ts';

interface PgBossSettings {
  batchSize?: number;
  localConcurrency?: number;
  notify?: boolean;
  /** The queue gets a table of its own, with only its policy's indexes. */
  partition?: boolean;
  transactional?: boolean;
  /** Enqueues through the `db` option with prepared statements, which pg-boss does not use by default. */
  preparedSql?: boolean;
}

const MIN_POLL_INTERVAL_SECONDS = 0.5;

export async function open(options: QueueOptions<PgBossSettings>): Promise<Queue> {
  const { url, settings, work, types, database, ordered, keyed, failures, retentionSeconds } = options;
  const { notify = false, partition = false, preparedSql } = settings;
  const app = new AppPool(url);
  const boss = new PgBoss({
    connectionString: url,
    max: POOL_SIZE,
    useListenNotify: notify && work !== undefined,
    schedule: false,
    supervise: retentionSeconds !== undefined,
    openTelemetry: { enabled: false },
    ...(retentionSeconds && {
      superviseIntervalSeconds: retentionSeconds,
      maintenanceIntervalSeconds: retentionSeconds,
    }),
  });
  boss.on('error', console.error);
  await boss.start();
  for (const type of types) {
    await boss.createQueue(type, {
      policy: ordered ? 'key_strict_fifo' : keyed ? 'exclusive' : 'standard',
      notify,
      partition,
      retryLimit: failures === 'retried' ? 1 : 0,
      retryDelay: RETRY_DELAY_MS / 1000,
      ...(retentionSeconds && { deleteAfterSeconds: retentionSeconds }),
    });
    if (work) await startWorker(boss, type, work, app.write, options);
  }

  const statementNames = new Map<string, string>();
  const createDbAdapter = (executor: Pick<AppPool['pool'], 'query'>): Db => ({
    executeSql(text, values) {
      const name = preparedSql
        ? statementNames.getOrInsertComputed(text, () => `statement_${statementNames.size}`)
        : undefined;
      return executor.query({ name, text, values });
    },
  });
  const connection = preparedSql ? { db: createDbAdapter(app.pool) } : {};
  const getJobOptions = ({ runAt, group, uniqueKey }: NewTask): SendOptions => ({
    startAfter: runAt,
    singletonKey: group ?? uniqueKey,
  });

  return {
    enqueue: (task) => boss.send(task.type, task.payload, { ...getJobOptions(task), ...connection }),
    enqueueMany: (tasks) =>
      boss.insert(
        tasks[0]!.type,
        tasks.map((task) => ({ data: task.payload, ...getJobOptions(task) })),
        connection,
      ),
    enqueueInTransaction: (task) =>
      app.runInTransaction((client) =>
        boss.send(task.type, task.payload, { ...getJobOptions(task), db: createDbAdapter(client) }),
      ),
    countUnfinished: (limit) =>
      database.countRows(`pgboss.job WHERE name = ANY($1) AND state <= 'active'`, [types], limit),
    countFinished: () => database.countRows(`pgboss.job WHERE state > 'active'`),
    async close() {
      await boss.stop();
      await app.pool.end();
    },
  };
}

function startWorker(
  boss: PgBoss,
  type: string,
  work: TaskHandlers,
  write: WriteBookings,
  { settings, failures }: QueueOptions<PgBossSettings>,
): Promise<string> {
  const fetchOptions = {
    batchSize: work.batch?.size ?? settings.batchSize ?? 1,
    localConcurrency: settings.localConcurrency ?? 1,
    burstWhenBatchFull: true,
    pollingIntervalSeconds: MIN_POLL_INTERVAL_SECONDS,
    notifyPollingIntervalSeconds: MIN_POLL_INTERVAL_SECONDS,
  };
  if (settings.transactional) {
    return boss.work(type, { ...fetchOptions, transactional: true }, async (jobs: Job<Payload>[], transaction: Db) => {
      const writeInTransaction: WriteBookings = (payloads) => transaction.executeSql(...buildBookingQuery(payloads));
      const payloads = jobs.map(({ data }) => data);
      if (work.batch) await work.batch.run(payloads, writeInTransaction);
      else for (const payload of payloads) await work.run(payload, writeInTransaction);
    });
  }
  if (failures) {
    const runJob = async ({ id, data }: Job<Payload>): Promise<JobResult> => {
      try {
        await work.run(data, write);
        return { id, status: 'completed' };
      } catch (error) {
        return { id, status: 'failed', output: error };
      }
    };
    return boss.work(type, { ...fetchOptions, perJobResults: true }, (jobs: Job<Payload>[]) =>
      Promise.all(jobs.map(runJob)),
    );
  }
  return boss.work<Payload>(type, fetchOptions, async (jobs) => {
    await Promise.all(jobs.map(async ({ data }) => work.run(data, write)));
  });
}
