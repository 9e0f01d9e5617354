import type { AdminStore, TaskSummary } from '../core/store/admin.store.js';
import type { FailureGroup, FailureGroups } from './admin.types.js';
import { getErrorPattern, getFingerprint } from './error-pattern.js';
import type { ParsedFilter } from './task-filter.js';
import { MAX_SCAN_COUNT } from './task-pagination.js';

const MAX_GROUPS = 200;
const SAMPLES_PER_TYPE = 5;

type FailureFilter = Pick<ParsedFilter, 'type' | 'from' | 'to'>;

export async function groupFailures(store: AdminStore, filter: FailureFilter): Promise<FailureGroups> {
  const scanned = await store.scan({ ...filter, statusPartition: ['ERROR'], limit: MAX_SCAN_COUNT + 1 });
  const hasMore = scanned.length > MAX_SCAN_COUNT;
  // One type's failures can fill the scan, so the other types are sampled separately.
  const samples = hasMore && !filter.type ? await store.listNewestErrors({ ...filter, perType: SAMPLES_PER_TYPE }) : [];
  const tasksById = new Map([...scanned.map(({ task }) => task), ...samples].map((task) => [task.id, task]));

  const groups = Map.groupBy(tasksById.values(), (task) => `${task.type}\n${getErrorPattern(task.errorMessage)}`)
    .values()
    .map((tasks) => toFailureGroup(tasks, filter))
    .toArray()
    .sort((a, b) => b.count - a.count || +b.lastAt - +a.lastAt);
  const truncated = hasMore || groups.length > MAX_GROUPS;
  return { groups: groups.slice(0, MAX_GROUPS), examined: tasksById.size, truncated };
}

function toFailureGroup(tasks: TaskSummary[], { from, to }: FailureFilter): FailureGroup {
  const newestFirst = tasks.toSorted((a, b) => +b.finishedAt! - +a.finishedAt!);
  const { id, type, errorMessage, finishedAt } = newestFirst[0]!;
  const pattern = getErrorPattern(errorMessage);
  const fingerprint = getFingerprint(pattern);
  const range = { ...(from && { from: from.toISOString() }), ...(to && { to: to.toISOString() }) };
  return {
    type,
    fingerprint,
    pattern,
    taskId: id,
    message: errorMessage ?? '',
    count: tasks.length,
    firstAt: newestFirst.at(-1)!.finishedAt!,
    lastAt: finishedAt!,
    filter: { status: 'ERROR', type, fingerprint, ...range },
  };
}
