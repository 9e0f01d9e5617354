import { cancelTasks } from '../../../src/request/cancellation.ts';
import { retryTasks } from '../../../src/admin/retry-tasks.ts';
import { type QueueRuntime } from '../../../src/core/queue-runtime.ts';
import { expect } from '@jest/globals';
import * as fc from 'fast-check';
import type { TaskStore } from '../../../src/core/store/task.store.ts';
import type { Settlement } from '../../../src/core/store/worker.store.ts';
import { endTask, hasCommitted, isUnfinished, type Model, type ModelClaim, isValid } from './model.ts';

export interface Real {
  store: TaskStore;
  runtime: QueueRuntime;
  /** Unique to each run of the property, so that runs can share a database. */
  type: string;
  workers: string[];
  /** Writes to the ledger in the claim's business transaction and commits. Resolves with whether the commit succeeded. */
  commit(claim: ModelClaim): Promise<boolean>;
  /** Records the case that a command reached, so that the test can assert that every rare case occurred. */
  recordCase(name: string): void;
}

const HOUR_MS = 3_600_000;

/** Defines an operation on both the model and the store, after which all of their tasks must be equal. */
function defineCommand<Input>(
  name: string,
  input: fc.Arbitrary<Input>,
  run: (model: Model, real: Real, input: Input) => Promise<void>,
) {
  return input.map((value): fc.AsyncCommand<Model, Real> => ({
    check: () => true,
    toString: () => `${name}(${JSON.stringify(value)})`,
    run: (model, real) => run(model, real, value).then(() => expectStoreToMatchModel(model, real)),
  }));
}

async function expectStoreToMatchModel({ tasks }: Model, { store }: Real): Promise<void> {
  const found = await store.requests.find({ ids: tasks.map(({ id }) => id) });
  const remaining = tasks.filter(({ status }) => status !== 'deleted');
  expect(found.map(({ id, status, retryCount, result }) => ({ id, status, retryCount, result }))).toEqual(
    remaining.map(({ id, status, retryCount, committedBy }) => ({
      id,
      status,
      retryCount,
      result: status === 'COMPLETED' ? `${id}.${committedBy}` : null,
    })),
  );
}

const index = fc.nat(3);
const worker = fc.nat(1);
/** `offset` counts from the newest item, which is the most likely to be unfinished. */
const selectFromNewest = <T>(items: T[], offset: number): T | undefined =>
  items.at(-1 - (offset % Math.max(1, items.length)));

async function settle(
  real: Real,
  { task, claim, worker: workerIndex }: ModelClaim,
  settlementFields: Partial<Settlement>,
) {
  const settlement = {
    id: task.id,
    claim,
    worker: real.workers[workerIndex]!,
    status: 'PENDING' as const,
    ...settlementFields,
  };
  return (await real.store.worker.settle([settlement])).statuses[0];
}

const enqueue = defineCommand(
  'enqueue',
  fc.record({ priority: fc.nat(1), key: fc.constantFrom(undefined, undefined, 'a'), wait: fc.nat(4) }),
  async (model, { store, type }, { priority, key, wait }) => {
    const due = wait > 0;
    const [enqueued] = await store.requests.insert([{ type, payload: '1', priority, key, delayMs: due ? 0 : HOUR_MS }]);
    const keyOwner = model.findKeyOwner(key);
    if (keyOwner) return expect(enqueued).toEqual({ id: keyOwner.id, created: false });
    expect(enqueued!.created).toBe(true);
    const fresh = { claim: 0, retryCount: 0, outcomes: [], committedBy: undefined };
    model.tasks.push({ id: enqueued!.id, status: 'PENDING', priority, key, due, ...fresh });
  },
);

const claim = defineCommand(
  'claim',
  fc.record({ worker, limit: fc.integer({ min: 1, max: 3 }) }),
  async (model, real, input) => {
    const { tasks } = await real.store.worker.claim({
      worker: real.workers[input.worker]!,
      types: [{ type: real.type, limit: input.limit, cost: 1 }],
      budget: input.limit,
      inlineBytes: 100,
    });
    const expected = model.expiredWorkers.has(input.worker) ? [] : model.listClaimable().slice(0, input.limit);
    expect(tasks.map(({ id }) => id)).toEqual(expected.map(({ id }) => id));
    for (const [position, task] of expected.entries()) {
      expect(tasks[position]!.claim).toBeGreaterThan(task.claim);
      Object.assign(task, { status: 'PROCESSING', claim: tasks[position]!.claim });
      model.claims.push({ task, claim: task.claim, worker: input.worker, isTransactionEnded: false });
    }
  },
);

const commit = defineCommand('commit', index, async (model, real, offset) => {
  const openClaims = model.claims.filter(({ isTransactionEnded }) => !isTransactionEnded);
  const chosen = selectFromNewest(openClaims, offset);
  if (!chosen) return;
  chosen.isTransactionEnded = true;
  expect(await real.commit(chosen)).toBe(isValid(chosen));
  if (isValid(chosen)) chosen.task.committedBy = chosen.claim;
  real.recordCase(isValid(chosen) ? 'a commit' : 'a fenced commit');
});

/** A worker settles a claim whose transaction has a known outcome. The settlement may be repeated or stale. */
const report = defineCommand(
  'report',
  fc.record({ offset: index, failure: fc.constantFrom('retry', 'backoff', 'error', 'release') }),
  async (model, real, { offset, failure }) => {
    const chosen = selectFromNewest(model.claims, offset);
    if (!chosen) return;
    const { task } = chosen;
    chosen.isTransactionEnded = true;
    const counters = { retryCount: task.retryCount + 1, interruptions: 0, crashes: 0 };
    const attempt = { outcome: 'failed', error: 'no' } as const;
    const failures: Record<typeof failure, Partial<Settlement>> = {
      retry: { counters, attempt, delayMs: 0 },
      backoff: { counters, attempt, delayMs: HOUR_MS },
      error: { status: 'ERROR', attempt, errorMessage: 'no' },
      release: {},
    };
    const settlementFields: Partial<Settlement> = hasCommitted(chosen)
      ? { status: 'COMPLETED', committed: true, result: JSON.stringify(`${task.id}.${chosen.claim}`) }
      : failures[failure];

    expect(await settle(real, chosen, settlementFields)).toBe(isValid(chosen) ? 'applied' : 'stale');
    if (!isValid(chosen)) return real.recordCase('a stale report');
    endTask(
      task,
      settlementFields.status ?? 'PENDING',
      settlementFields.committed ? 'completed' : settlementFields.attempt?.outcome,
    );
    task.retryCount = settlementFields.counters?.retryCount ?? task.retryCount;
    task.due = !settlementFields.delayMs;
  },
);

/** Settles with a fence, as a rescuer does, or a worker that does not know whether its COMMIT succeeded. */
const fence = defineCommand(
  'fence',
  fc.record({ offset: index, failsPermanently: fc.boolean() }),
  async (model, real, { offset, failsPermanently }) => {
    const chosen = selectFromNewest(model.claims, offset);
    if (!chosen) return;
    const status = failsPermanently ? 'ERROR' : 'PENDING';
    const settleStatus = await settle(real, chosen, { status, fence: true, attempt: { outcome: 'crashed' } });
    expect(settleStatus).toBe(!isValid(chosen) ? 'stale' : hasCommitted(chosen) ? 'committed' : 'applied');
    if (settleStatus === 'committed') endTask(chosen.task, 'COMPLETED', 'completed');
    if (settleStatus === 'applied') endTask(chosen.task, status, 'crashed');
    real.recordCase(`a fence that is ${settleStatus}`);
  },
);

const cancel = defineCommand('cancel', index, async (model, real, offset) => {
  const task = selectFromNewest(model.tasks, offset);
  if (!task) return;
  const isAllowed = isUnfinished(task) && task.committedBy === undefined;
  expect(await cancelTasks(real.store, real.runtime.events, { ids: [task.id] })).toEqual(isAllowed ? [task.id] : []);
  if (isAllowed) endTask(task, 'CANCELLED', task.status === 'PROCESSING' ? 'cancelled' : undefined);
  else if (isUnfinished(task)) real.recordCase('a cancel that lost to a commit');
});

const reschedule = defineCommand(
  'reschedule',
  fc.record({ offset: index, due: fc.boolean() }),
  async (model, real, input) => {
    const task = selectFromNewest(model.tasks, input.offset);
    if (!task) return;
    const found = await real.store.requests.reschedule(
      task.id,
      new Date(Date.now() + (input.due ? -HOUR_MS : HOUR_MS)),
    );
    expect(found ?? 'deleted').toBe(task.status);
    if (found === 'PENDING') task.due = input.due;
  },
);

const advanceClock = defineCommand('advanceClock', fc.constant(null), async (model, { store, type, runtime }) => {
  using _simulation = runtime.clock.simulate([type]);
  runtime.clock.advance(2 * HOUR_MS);
  await store.maintenance.promoteDueTasks({ declaredNames: [] });
  for (const task of model.tasks) task.due = true;
});

const retry = defineCommand('retry', index, async (model, real, offset) => {
  const task = selectFromNewest(model.tasks, offset);
  if (!task) return;
  const isAllowed = (task.status === 'ERROR' || task.status === 'CANCELLED') && !model.findKeyOwner(task.key);
  expect((await retryTasks(real.store, real.runtime.events, [task.id])).changed).toEqual(isAllowed ? [task.id] : []);
  if (!isAllowed) return;
  Object.assign(task, { status: 'PENDING', due: true, retryCount: 0 });
  real.recordCase('a retry');
});

const remove = defineCommand('remove', index, async (model, { store }, offset) => {
  const task = selectFromNewest(model.tasks, offset);
  if (!task) return;
  const isAllowed = task.status !== 'deleted' && !isUnfinished(task);
  expect((await store.admin.remove([task.id])).changed).toEqual(isAllowed ? [task.id] : []);
  if (isAllowed) task.status = 'deleted';
  // No task is an hour old, so this checks that pruning deletes no fence or outcome that is still needed.
  await store.maintenance.prune({ COMPLETED: HOUR_MS });
});

const formatClaims = (claims: Array<{ id: string; claim: number }>) =>
  claims.map((item) => `${item.id}.${item.claim}`).sort();
const toClaimReferences = (claims: ModelClaim[]) =>
  claims.map(({ task, claim: number }) => ({ id: task.id, claim: number }));

/** The lease of worker 1 has always expired, and that of worker 0 never has. */
const expireWorker = defineCommand('expireWorker', worker, async (model, { store, workers }, workerIndex) => {
  const revokedClaims = await store.maintenance.expireWorker(workers[workerIndex]!);
  if (workerIndex === 1) model.expiredWorkers.add(workerIndex);
  expect(formatClaims(revokedClaims)).toEqual(
    workerIndex === 1 ? formatClaims(toClaimReferences(model.listValidClaims(workerIndex))) : [],
  );
  expect(await store.worker.heartbeat(workers[workerIndex]!, 0)).toBe(workerIndex === 0);
});

const reconcile = defineCommand('reconcile', fc.constant(null), async (model, { store, workers }) => {
  const ownClaims = model.claims.filter((item) => item.worker === 0);
  const { orphanedClaims, revokedClaims } = await store.worker.reconcile(workers[0]!, toClaimReferences(ownClaims));
  expect([orphanedClaims, formatClaims(revokedClaims)]).toEqual([
    [],
    formatClaims(toClaimReferences(ownClaims.filter((item) => !isValid(item)))),
  ]);
});

/** A command that is listed several times is generated more often. */
export const COMMANDS = [
  [enqueue, enqueue, enqueue, claim, claim, claim, commit, commit, commit, report, report, fence, fence],
  [cancel, cancel, reschedule, advanceClock, retry, remove, expireWorker, reconcile],
].flat();
