import { Empty, PollResultView, Page } from '../components/page.js';
import { Table } from '../components/table.js';
import { Badge, Time, TypeLink } from '../components/values.js';
import { apiGet, type ApiResponse } from '../data/api.js';
import { usePolling } from '../data/polling.js';
import { formatCount, formatDuration } from '../format.js';

export function Workers() {
  const response = usePolling('', (signal) => apiGet('/workers', {}, signal));
  return (
    <Page title="Workers" detail="A worker that sends no heartbeat within its lease loses its tasks to the others.">
      <PollResultView from={response}>
        {({ workers }) => (
          <div class="card">
            {workers.length > 0 ? (
              <WorkerTable workers={workers} />
            ) : (
              <Empty icon="workers" title="No worker is running">
                Tasks stay pending until an instance with their handler starts, without <code>worker: false</code>.
              </Empty>
            )}
          </div>
        )}
      </PollResultView>
    </Page>
  );
}

function WorkerTable({ workers }: ApiResponse<'/workers'>) {
  return (
    <Table
      label="Workers"
      rows={workers}
      rowKey={({ id }) => id}
      columns={[
        {
          title: 'Worker',
          kind: 'main',
          cell: ({ id }) => (
            <span class="name mono" title={id}>
              {id}
            </span>
          ),
        },
        {
          title: 'State',
          cell: ({ alive }) => <Badge tone={alive ? 'green' : 'red'} label={alive ? 'Alive' : 'Lease expired'} />,
        },
        {
          title: 'Tasks held',
          cell: ({ running, concurrency }) => (
            <span class="load">
              <progress value={running} max={concurrency} aria-hidden="true" />
              {formatCount(running)} <span class="muted">of {formatCount(concurrency)}</span>
            </span>
          ),
        },
        {
          title: 'Types',
          kind: 'fill',
          cell: ({ types }) => (
            <span class="chips">
              {types.map((type) => (
                <TypeLink key={type} type={type} />
              ))}
            </span>
          ),
        },
        { title: 'Heartbeat', kind: 'number', cell: ({ silentMs }) => `${formatDuration(silentMs, 0)} ago` },
        { title: 'Started', kind: 'number', cell: ({ startedAt }) => <Time at={startedAt} /> },
      ]}
    />
  );
}
