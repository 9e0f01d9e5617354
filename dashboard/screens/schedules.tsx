import { ActionButton, PauseButton } from '../components/action-button.js';
import { Empty, PollResultView, Page } from '../components/page.js';
import { Pager } from '../components/pager.js';
import { Table } from '../components/table.js';
import { Badge, NONE, Status, Time, TypeLink } from '../components/values.js';
import { apiGet, apiPost, type ApiResponse } from '../data/api.js';
import { usePolling } from '../data/polling.js';
import { useQueue } from '../data/queue.js';
import { navigate, buildHref, type Query } from '../data/route.js';

type Schedule = ApiResponse<'/schedules'>['schedules'][number];

export function Schedules({ query: { cursor } }: { query: Query }) {
  const page = usePolling(cursor ?? '', (signal) => apiGet('/schedules', { cursor }, signal));
  return (
    <Page title="Schedules" detail="Each occurrence gets one task, however many instances run.">
      <PollResultView from={page}>
        {({ schedules, cursor: next }) => (
          <div class="card">
            {schedules.length > 0 ? (
              <ScheduleTable schedules={schedules} />
            ) : (
              <Empty icon="schedules" title="No schedules">
                Give a handler the <code>schedule</code> option, or call <code>schedule()</code> at run time.
              </Empty>
            )}
            <Pager next={next} />
          </div>
        )}
      </PollResultView>
    </Page>
  );
}

function ScheduleTable({ schedules }: { schedules: Schedule[] }) {
  const { writable } = useQueue();
  return (
    <Table
      label="Schedules"
      rows={schedules}
      rowKey={({ name }) => name}
      columns={[
        {
          title: 'Name',
          kind: 'main',
          cell: ({ name, type }) => (
            <a class="name" href={buildHref('tasks', { type })} title={name}>
              {name}
            </a>
          ),
        },
        { title: 'State', cell: (schedule) => <State {...schedule} /> },
        { title: 'Type', cell: ({ type }) => <TypeLink type={type} /> },
        { title: 'Cron', cell: ({ cron }) => <code>{cron}</code> },
        { title: 'Time zone', cell: ({ timeZone }) => timeZone },
        { title: 'Next run', cell: ({ nextAt, paused, active }) => (paused || !active ? NONE : <Time at={nextAt} />) },
        { title: 'Last run', cell: (schedule) => <LastRun {...schedule} /> },
        writable && { title: 'Actions', kind: 'actions', cell: (schedule) => <Actions {...schedule} /> },
      ]}
    />
  );
}

function State({ paused, active }: Schedule) {
  if (paused) return <Badge tone="amber" label="Paused" />;
  return active ? <Badge tone="green" label="Active" /> : <Badge tone="red" label="No worker" />;
}

function LastRun({ lastAt, lastTaskId, lastStatus }: Schedule) {
  if (!lastStatus) return <Time at={lastAt} />;
  return (
    <a href={buildHref(`tasks/${lastTaskId}`)}>
      <Status of={lastStatus} /> {lastAt && <Time at={lastAt} />}
    </a>
  );
}

function Actions({ name, paused }: Schedule) {
  return (
    <div class="buttons">
      <ActionButton
        icon="play"
        confirm={{
          title: `Run ${name} now?`,
          body: 'This is an extra run. Scheduled occurrences are unchanged.',
          actionLabel: 'Run now',
        }}
        run={async () => {
          const { id } = await apiPost('/schedules/run', { name });
          navigate(`tasks/${id}`);
          return `Enqueued task ${id}.`;
        }}
      >
        Run now
      </ActionButton>
      <PauseButton
        name={name}
        paused={paused}
        effect="Its occurrences get no tasks until you resume it."
        send={(action) => apiPost(`/schedules/${action}`, { name })}
      />
    </div>
  );
}
