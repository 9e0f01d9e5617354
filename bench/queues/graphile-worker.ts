import { Logger, makeWorkerUtils, run, type AddJobsJobSpec } from 'graphile-worker';
import type pg from 'pg';
import { AppPool } from './bookings.ts';
import { POOL_SIZE, type NewTask, type Payload, type Queue, type QueueOptions } from './queue.ts';

interface GraphileSettings {
  concurrentJobs?: number;
  localQueueSize?: number;
  /** The batch delay for both completions and failures. */
  batchDelay?: number;
  pollInterval?: number;
  /**
   * Enqueues with the documented SQL functions, prepared and returning no job, which is faster than the JavaScript API.
   */
  preparedSql?: boolean;
  autocommit?: boolean;
  /** The handler's INSERT is parsed each time, as it is through TypeORM. */
  unprepared?: boolean;
}

const ADD_JOB = `SELECT 1 FROM graphile_worker.add_job($1, $2::json, queue_name => $3, run_at => $4, max_attempts => $5,
  job_key => $6, job_key_mode => $7)`;
const ADD_JOBS = `SELECT count(*) FROM graphile_worker.add_jobs(
  ARRAY(SELECT json_populate_recordset(NULL::graphile_worker.job_spec, $1::json)))`;

export async function open(options: QueueOptions<GraphileSettings>): Promise<Queue> {
  const { url, settings, work, types, database, failures, keyed } = options;
  const { concurrentJobs = 1, localQueueSize = -1, batchDelay = -1, pollInterval = 2000, preparedSql } = settings;
  process.env.NO_LOG_SUCCESS = '1';
  const sharedOptions = { connectionString: url, maxPoolSize: POOL_SIZE, logger: new Logger(() => () => {}) };
  const app = new AppPool(url, settings);
  const utils = await makeWorkerUtils(sharedOptions);
  await utils.migrate();

  const handler = work && ((payload: unknown) => work.run(payload as Payload, app.write));
  const runner =
    handler &&
    (await run({
      ...sharedOptions,
      noHandleSignals: true,
      parsedCronItems: [],
      taskList: Object.fromEntries(types.map((type) => [type, handler])),
      preset: {
        worker: {
          concurrentJobs,
          pollInterval,
          localQueue: { size: localQueueSize },
          completeJobBatchDelay: batchDelay,
          failJobBatchDelay: batchDelay,
        },
      },
    }));

  const maxAttempts = failures === 'final' ? 1 : undefined;
  // This mode keeps the first job and drops the duplicate, as a unique key does elsewhere.
  const jobKeyMode = keyed ? 'unsafe_dedupe' : 'replace';
  const toJobSpec = ({ type, payload, runAt, group, uniqueKey }: NewTask): AddJobsJobSpec => ({
    identifier: type,
    payload,
    runAt,
    maxAttempts,
    queueName: group,
    jobKey: uniqueKey,
  });
  const addJob = (
    executor: pg.Pool | pg.PoolClient,
    { type, payload, runAt, group, uniqueKey }: NewTask,
  ): Promise<unknown> =>
    executor.query({
      name: 'add_job',
      text: ADD_JOB,
      values: [type, payload, group, runAt, maxAttempts, uniqueKey, jobKeyMode],
    });
  const addJobs = (tasks: NewTask[]): Promise<unknown> => {
    const specs = tasks.map(({ type, payload, runAt, group }) => ({
      identifier: type,
      payload,
      run_at: runAt,
      max_attempts: maxAttempts,
      queue_name: group,
    }));
    return app.pool.query({ name: 'add_jobs', text: ADD_JOBS, values: [JSON.stringify(specs)] });
  };

  return {
    enqueue: (task) =>
      preparedSql ? addJob(app.pool, task) : utils.addJob(task.type, task.payload, { ...toJobSpec(task), jobKeyMode }),
    enqueueMany: (tasks) => (preparedSql ? addJobs(tasks) : utils.addJobs(tasks.map(toJobSpec))),
    enqueueInTransaction: (task) => app.runInTransaction((client) => addJob(client, task)),
    countUnfinished: (limit) =>
      database.countRows(
        'graphile_worker._private_jobs WHERE attempts < max_attempts OR locked_at IS NOT NULL',
        [],
        limit,
      ),
    retryDelayMs: Math.E * 1000,
    async close() {
      await runner?.stop();
      await utils.release();
      await app.pool.end();
    },
  };
}
