import { PauseButton } from '../components/action-button.js';
import { Empty, PollResultView, Page } from '../components/page.js';
import { Table } from '../components/table.js';
import { Badge, NONE, renderDuration, formatCountSum, TypeLink } from '../components/values.js';
import { apiPost, type TypeRow } from '../data/api.js';
import { useQueue } from '../data/queue.js';
import { buildHref } from '../data/route.js';
import { formatCompact, formatDuration, formatPercent, pluralize } from '../format.js';

export const getPendingCount = ({ counts }: TypeRow): number => counts.ready + counts.scheduled + counts.blocked;

export function Types() {
  const { stats } = useQueue();
  return (
    <Page
      title="Types"
      detail={stats.data && `Rates and times are over the last ${formatDuration(stats.data.windowMs)}.`}
    >
      <PollResultView from={stats}>
        {({ types }) => (
          <div class="card">
            <TypeTable types={types} full />
          </div>
        )}
      </PollResultView>
    </Page>
  );
}

function State({ paused, workers }: TypeRow) {
  if (paused) return <Badge tone="amber" label="Paused" />;
  return workers === 0 ? (
    <Badge tone="red" label="No worker" />
  ) : (
    <Badge tone="green" label={pluralize(workers, 'worker')} />
  );
}

export function TypeTable({ types, full = false }: { types: TypeRow[]; full?: boolean }) {
  const { writable } = useQueue();
  if (types.length === 0) {
    return (
      <Empty icon="types" title="No types yet">
        A type appears when a worker has a handler for it, or a task of it is enqueued.
      </Empty>
    );
  }
  return (
    <Table
      label="Types"
      rows={types}
      rowKey={({ type }) => type}
      columns={[
        { title: 'Type', kind: 'main', cell: ({ type }) => <TypeLink type={type} /> },
        { title: 'State', cell: (row) => <State {...row} /> },
        {
          title: 'Pending',
          kind: 'number',
          cell: (row) => (getPendingCount(row) ? formatCountSum(row, 'ready', 'scheduled', 'blocked') : NONE),
        },
        { title: 'Oldest due', kind: 'number', cell: (row) => renderDuration(row.oldestDueMs) },
        {
          title: 'Processing',
          kind: 'number',
          cell: (row) => (row.counts.processing ? formatCountSum(row, 'processing') : NONE),
        },
        {
          title: 'In error',
          kind: 'number',
          cell: (row) =>
            row.counts.error ? (
              <a class="red toned strong" href={buildHref('failures', { type: row.type })}>
                {formatCountSum(row, 'error')}
              </a>
            ) : (
              NONE
            ),
        },
        {
          title: 'Done/min',
          kind: 'number',
          cell: (row) => (row.completedPerMinute ? formatCompact(row.completedPerMinute) : NONE),
        },
        { title: 'Failing', kind: 'number', cell: (row) => (row.failureRate ? formatPercent(row.failureRate) : NONE) },
        full && { title: 'Mean wait', kind: 'number', cell: (row) => renderDuration(row.meanWaitMs) },
        { title: 'Mean run', kind: 'number', cell: (row) => renderDuration(row.meanRunMs) },
        full && { title: 'Max run', kind: 'number', cell: (row) => renderDuration(row.maxRunMs) },
        full &&
          writable && {
            title: 'Actions',
            kind: 'actions',
            cell: ({ type, paused }) => (
              <PauseButton
                name={type}
                paused={paused}
                effect="No instance starts a task of this type until you resume it. Running tasks finish, and new ones are still enqueued."
                send={(action) => apiPost(`/types/${action}`, { type })}
              />
            ),
          },
      ]}
    />
  );
}
