import { createPostgresBackend, Queue as BullQueue, Worker, type Job, type JobsOptions } from 'bullmq';
import { AppPool } from './bookings.ts';
import {
  POOL_SIZE,
  RETRY_DELAY_MS,
  TASK_TYPE,
  type NewTask,
  type Payload,
  type Queue,
  type QueueOptions,
} from './queue.ts';

interface BullSettings {
  concurrency?: number;
  /** Deletes completed jobs. */
  removeOnComplete?: boolean;
  /** Redis only. */
  enableAutoPipelining?: boolean;
}

/** Uses Redis if `redisUrl` is set, and PostgreSQL otherwise. */
export async function open(options: QueueOptions<BullSettings>): Promise<Queue> {
  const { url, redisUrl, settings, work, database, failures } = options;
  const { concurrency = 1, removeOnComplete, enableAutoPipelining = false } = settings;
  const app = new AppPool(url);
  const redis = { connection: { url: redisUrl, enableAutoPipelining } };
  const postgres = { connection: { connectionString: url, max: POOL_SIZE, migrate: true } };

  const queue = redisUrl ? new BullQueue(TASK_TYPE, redis) : new BullQueue(TASK_TYPE, postgres, createPostgresBackend);
  await queue.waitUntilReady();

  const workerOptions = { concurrency, ...(removeOnComplete && { removeOnComplete: { count: 0 } }) };
  const handler = work && (async (job: Job<Payload>) => work.run(job.data, app.write));
  const worker =
    handler &&
    (redisUrl
      ? new Worker(TASK_TYPE, handler, { ...redis, ...workerOptions })
      : new Worker(TASK_TYPE, handler, { ...postgres, ...workerOptions }, createPostgresBackend));
  await worker?.waitUntilReady();

  const retryOptions = failures === 'retried' ? { attempts: 2, backoff: RETRY_DELAY_MS } : {};
  const getJobOptions = ({ runAt }: NewTask): JobsOptions => {
    if (!runAt) return retryOptions;
    const timestamp = Date.now();
    return { ...retryOptions, timestamp, delay: Math.max(0, runAt.getTime() - timestamp) };
  };

  return {
    enqueue: (task) => queue.add(task.type, task.payload, getJobOptions(task)),
    enqueueMany: (tasks) =>
      queue.addBulk(tasks.map((task) => ({ name: task.type, data: task.payload, opts: getJobOptions(task) }))),
    countUnfinished: (limit) =>
      redisUrl
        ? queue.getJobCountByTypes('waiting', 'active', 'delayed')
        : database.countRows(`bullmq.job WHERE state NOT IN ('completed', 'failed')`, [], limit),
    async close() {
      await worker?.close();
      await queue.close();
      await app.pool.end();
    },
  };
}
