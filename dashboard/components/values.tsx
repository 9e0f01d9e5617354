import type { CountKind } from '../../src/admin/admin.types.js';
import type { ApiResponse, TaskRow } from '../data/api.js';
import { buildHref } from '../data/route.js';
import { formatCompact, formatCount, formatDateTime, formatDuration, formatRelativeTime } from '../format.js';

export const STATUSES = {
  PENDING: { label: 'Pending', tone: 'amber' },
  PROCESSING: { label: 'Processing', tone: 'blue' },
  COMPLETED: { label: 'Completed', tone: 'green' },
  ERROR: { label: 'Error', tone: 'red' },
  CANCELLED: { label: 'Cancelled', tone: 'grey' },
} as const;

export const NONE = <span class="none">–</span>;

export function Badge({ label, tone }: { label: string; tone: string }) {
  return <span class={`badge ${tone}`}>{label}</span>;
}

export function Status({ of }: { of: TaskRow['status'] }) {
  return <Badge {...STATUSES[of]} />;
}

export function Time({ at }: { at: string | null }) {
  if (at === null) return NONE;
  return (
    <time dateTime={at} title={formatDateTime(at)}>
      {formatRelativeTime(at)}
    </time>
  );
}

export const renderDuration = (ms: number | null) => (ms === null ? NONE : formatDuration(ms));

export function TypeLink({ type }: { type: string }) {
  return (
    <a class="name" href={buildHref('tasks', { type })} title={type}>
      {type}
    </a>
  );
}

export function RefLink({ to }: { to: TaskRow['ref'] }) {
  if (!to) return NONE;
  return (
    <a class="name" href={buildHref('tasks', { refTable: to.table, refId: to.id })} title={`${to.table} ${to.id}`}>
      <span class="muted">{to.table}</span> {to.id}
    </a>
  );
}

/** Formats the sum of the counts of `kinds`, with the prefix "~" if one of them is an estimate. */
export function formatCountSum({ counts, estimated }: ApiResponse<'/stats'>['total'], ...kinds: CountKind[]): string {
  const sum = kinds.reduce((total, kind) => total + counts[kind], 0);
  return kinds.some((kind) => estimated.includes(kind)) ? `~${formatCompact(sum)}` : formatCount(sum);
}
