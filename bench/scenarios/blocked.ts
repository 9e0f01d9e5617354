import assert from 'node:assert/strict';
import type { Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { loadHandlerProvider, openOurQueue } from '../queues/ours/load.ts';
import type { AppExtras } from '../queues/ours/ours.ts';
import { TASK_TYPE, type Payload } from '../queues/queue.ts';
import { timeDrain, type Backlog } from './drain.ts';
import { createGroupedTask } from './flow.ts';
import { createPayload, createPlainTask, enqueueInBatches, ExecutionTracker } from './tasks.ts';

const BLOCKED_TASK_COUNT = 100_000;
const OTHER_TYPE = 'blocked';
const ONE_YEAR_DELAY = { delay: '365d' };

export interface BlockedBacklog extends Backlog {
  blockedBy?: 'group' | 'rate limit' | 'pause' | 'parent';
  /** If true, the runnable tasks are also ordered and have the same type as the blocked tasks. */
  sameType?: boolean;
}

/** Measures a drain of tasks that were enqueued after `BLOCKED_TASK_COUNT` tasks that cannot run. */
export async function measureBlockedDrain(trial: Trial<BlockedBacklog>): Promise<Measurements> {
  const { blockedBy, sameType, tasks } = trial.params;
  const tracker = new ExecutionTracker(trial.applyScale(tasks));
  const type = sameType ? TASK_TYPE : OTHER_TYPE;

  const producer = await openOurQueue(trial, {}, blockedBy === 'pause' ? await loadAdminModule() : {});
  if (blockedBy === 'pause')
    await producer.app.context.get((await import('nestjs-task-queue/admin')).TaskAdminService).pause(type);
  const blockingOptions = {
    ...(blockedBy === 'group' && { group: 'blocked' }),
    ...(blockedBy === 'parent' && {
      after: [(await producer.tasks.enqueue(type, createPayload(-1), ONE_YEAR_DELAY)).id],
    }),
  };
  if (blockedBy)
    await enqueueInBatches(producer, trial.applyScale(BLOCKED_TASK_COUNT), () => ({
      type,
      payload: createPayload(-1),
      ...blockingOptions,
    }));
  await enqueueInBatches(producer, tracker.count, sameType ? createGroupedTask : createPlainTask);
  await producer.close();
  await trial.database.analyze();

  // The first task of the blocked group runs until the measurement ends.
  const measurementEnd = Promise.withResolvers<void>();
  let blockedStartCount = 0;
  const handleTask = ({ n: index }: Payload): Promise<void> | void => {
    if (index < 0) {
      blockedStartCount++;
      return measurementEnd.promise;
    }
    tracker.recordStart();
    tracker.recordEnd(index);
  };
  const limitOptions = {
    ...(blockedBy === 'group' && { ordered: true }),
    ...(blockedBy === 'rate limit' && { rateLimit: { max: 1, per: '1h' } }),
  };
  const providers = sameType ? [] : [await loadHandlerProvider(OTHER_TYPE, limitOptions, handleTask)];
  const { rate, worker } = await timeDrain(
    trial,
    tracker,
    () => openOurQueue(trial, { ordered: sameType, work: { run: handleTask } }, { providers }),
    async (queue) =>
      sameType ? (await queue.countFinished()) >= tracker.count : (await queue.countUnfinished(1)) === 0,
  );
  assert.equal(
    blockedStartCount,
    blockedBy === 'group' || blockedBy === 'rate limit' ? 1 : 0,
    'blocked tasks that started',
  );
  measurementEnd.resolve();
  await worker.close();
  tracker.assertRanOnce();
  return { rate };
}

async function loadAdminModule(): Promise<AppExtras> {
  const { TaskQueueAdminModule } = await import('nestjs-task-queue/admin');
  return { imports: [TaskQueueAdminModule.register({ guards: [{ canActivate: () => false }] })] };
}
