import type { FinishedTask } from './environment.ts';
import type { AcceptedTask, ProducerResults } from './producer.ts';
import { type LedgerEntry, GLOBAL_MAX, GROUP_MAX, RATE } from './workload.ts';

export interface AuditInput extends ProducerResults {
  finishedTasks: FinishedTask[];
  entries: LedgerEntry[];
}

/** The tasks that violate each invariant. */
export type Violations = ReturnType<typeof auditRun>;

/**
 * Checks committed work only. An attempt that committed held its claim for the whole handler call, so no fault permits
 * it to exceed a limit. An attempt that lost its claim may overlap other attempts, but it writes no ledger entry.
 */
export function auditRun({ accepted, cancels, debounced, finishedTasks, entries }: AuditInput) {
  const finishedById = new Map(finishedTasks.map((task) => [task.id, task]));
  const entryById = new Map(entries.map((entry) => [entry.id, entry]));
  const getStatus = (id: string) => finishedById.get(id)?.status;
  const getEntries = (type: string) =>
    entries.filter((entry) => entry.type === type).sort((a, b) => a.startedAt - b.startedAt);
  const filterFinished = (type: string, status: string) =>
    finishedTasks.filter((task) => task.type === type && task.status === status);
  const isBlockedByParent = ({ after = [], runOnDependencyFailure }: AcceptedTask) =>
    !runOnDependencyFailure && after.some((parent) => getStatus(parent) !== 'COMPLETED');

  function hasExpectedStatus({ id, status, error }: FinishedTask): boolean {
    const task = accepted.get(id);
    if (cancels.get(id)) return status === 'CANCELLED';
    if (!task || error?.includes('died or froze')) return true;
    if (status === 'CANCELLED') return cancels.has(id) || isBlockedByParent(task);
    if (task.type === 'failing' || task.key === 'bad') return status === 'ERROR';
    // A suspended process can time out on every attempt. No other fault may exhaust a task's retries.
    return status === 'COMPLETED' || (task.type === 'nearTimeout' && error!.includes('timed out'));
  }

  /** Checks that each of `causes` created exactly one task of `type`, and that no other task of `type` exists. */
  function findUnmatched(type: string, causes: FinishedTask[]): string[] {
    const createdCount = finishedTasks.filter((task) => task.type === type).length;
    const ids = new Set(causes.map(({ id }) => id));
    const unexpected = [
      ...getEntries(type).filter(({ key }) => !ids.has(key!)),
      ...findDuplicates(getEntries(type), ({ key }) => key),
    ];
    return [
      ...getIds(unexpected),
      ...(createdCount === ids.size ? [] : [`${createdCount} ${type} tasks for ${ids.size} causes`]),
    ];
  }

  const filterAccepted = (group: LedgerEntry[]) => group.filter(({ id }) => accepted.has(id));
  const ratedTasks = filterFinished('rated', 'COMPLETED').sort((a, b) => a.claimedAt - b.claimedAt);
  return {
    lost: [
      ...[...accepted.keys()].filter((id) => !finishedById.has(id)),
      ...getIds(finishedTasks.filter(({ id, status }) => status === 'COMPLETED' && !entryById.has(id))),
    ],
    repeated: getIds([...findDuplicates(entries, ({ id }) => id), ...findDuplicates(finishedTasks, ({ id }) => id)]),
    // The last scheduled task may be unsettled when the workers exit.
    'committed but not COMPLETED': getIds(
      entries.filter(({ id, type }) => getStatus(id) !== 'COMPLETED' && (type !== 'scheduled' || finishedById.has(id))),
    ),
    'wrong status': finishedTasks
      .filter((task) => !hasExpectedStatus(task))
      .map((task) => `${task.id} ${task.type} ${task.status} ${task.error}`),
    'enqueued outside its transaction': [
      ...getIds(finishedTasks.filter(({ type }) => type === 'rolledBack')),
      ...findUnmatched('spawned', filterFinished('spawner', 'COMPLETED')),
      ...findUnmatched('errorHandler', filterFinished('failing', 'ERROR')),
    ],
    'above a concurrency limit': getIds([
      ...findAboveLimit(GLOBAL_MAX, getEntries('limited')),
      ...groupByKey(getEntries('groupLimited')).flatMap((group) => findAboveLimit(GROUP_MAX, group)),
    ]),
    // This uses claim times, because a process can be suspended between its last clock check and the handler call.
    'above the rate limit': getIds(
      ratedTasks.filter(
        ({ claimedAt }, index) => index >= RATE.max && claimedAt - ratedTasks[index - RATE.max]!.claimedAt < RATE.per,
      ),
    ),
    'out of order': getIds(
      groupByKey(getEntries('ordered')).flatMap((group) => [
        ...findAboveLimit(1, group),
        ...filterAccepted(group).filter(({ sequence }, index, all) => index > 0 && sequence < all[index - 1]!.sequence),
      ]),
    ),
    'before a parent': getIds(
      getEntries('child').filter(({ id, startedAt }) => {
        const task = accepted.get(id);
        return (
          task &&
          (isBlockedByParent(task) || task.after!.some((parent) => (entryById.get(parent)?.endedAt ?? 0) > startedAt))
        );
      }),
    ),
    'twice for a key': getIds([
      ...findDuplicates(getEntries('unique'), ({ key }) => key),
      ...groupByKey(getEntries('debounced')).flatMap((group) => findAboveLimit(1, group)),
    ]),
    'last debounced payload dropped': [...debounced]
      .filter(
        ([debounceKey, lastSequence]) =>
          !getEntries('debounced').some(({ key, sequence }) => key === debounceKey && sequence >= lastSequence),
      )
      .map(([key]) => key),
    'twice for an occurrence': getIds([
      ...findDuplicates(getEntries('scheduled'), ({ sequence }) => sequence),
      ...findAboveLimit(1, getEntries('scheduled')),
    ]),
  };
}

const getIds = (items: Array<{ id: string }>): string[] => items.map(({ id }) => id);

function findDuplicates<T>(items: T[], getKey: (item: T) => unknown): T[] {
  const seen = new Set<unknown>();
  return items.filter((item) => seen.size === seen.add(getKey(item)).size);
}

function groupByKey(entries: LedgerEntry[]): LedgerEntry[][] {
  return [...Map.groupBy(entries, ({ key }) => key).values()];
}

/** Returns the entries that started while `max` others were running. `entries` must be sorted by `startedAt`. */
function findAboveLimit(max: number, entries: LedgerEntry[]): LedgerEntry[] {
  let running: LedgerEntry[] = [];
  return entries.filter((entry) => {
    running = [...running.filter(({ endedAt }) => endedAt > entry.startedAt), entry];
    return running.length > max;
  });
}
