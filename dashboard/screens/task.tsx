import type { ComponentChildren } from 'preact';
import type { WaitingReason } from '../../src/admin/admin.types.js';
import { JsonCard } from '../components/json-card.js';
import { Card, Empty, PollResultView, Notice, Page } from '../components/page.js';
import { getActions, TaskButton } from '../components/task-actions.js';
import { TaskTable } from '../components/task-table.js';
import { RefLink, Status, Time, TypeLink } from '../components/values.js';
import { apiGet, type Task } from '../data/api.js';
import { ApiError } from '../data/http.js';
import { usePolling } from '../data/polling.js';
import { buildHref } from '../data/route.js';
import { formatCount, formatDateTime } from '../format.js';
import { Attempts } from './attempts.js';

const POLL_INTERVAL_MS = 2_000;

const WAITING_TITLES: Record<WaitingReason, string> = {
  paused: 'Its type is paused',
  'no-worker': 'No worker handles it',
  dependency: 'Waiting for a dependency',
  debounce: 'Waiting for the run before it',
  scheduled: 'Scheduled',
  backoff: 'Waiting to try again',
  ordered: 'Waiting for earlier tasks in its group',
  concurrency: 'At the concurrency limit',
  'rate-limit': 'At the rate limit',
  queued: 'Queued',
};

export function TaskScreen({ id }: { id: string }) {
  const response = usePolling(id, (signal) => apiGet('/:id', { id }, signal), POLL_INTERVAL_MS);
  const { data: task, error } = response;
  if (error instanceof ApiError && error.status === 404) {
    return (
      <Page title={`Task ${id}`}>
        <div class="card">
          <Empty icon="search" title="No such task">
            {error.message}
          </Empty>
        </div>
      </Page>
    );
  }
  return (
    <Page
      title={task?.type ?? `Task ${id}`}
      detail={
        task && (
          <>
            <Status of={task.status} /> <span class="id">Task {task.id}</span>
          </>
        )
      }
      aside={task && getActions([task.status]).map((action) => <TaskButton key={action} task={task} action={action} />)}
    >
      <PollResultView from={response}>{(loaded) => <Body task={loaded} />}</PollResultView>
    </Page>
  );
}

function Body({ task }: { task: Task }) {
  const { dependencies, dependencyCount } = task;
  return (
    <>
      {task.finishedAt && task.errorMessage && (
        <Notice
          tone={task.status === 'ERROR' ? 'red' : 'amber'}
          title={task.status === 'ERROR' ? 'Why it failed' : 'Last error'}
        >
          <pre>{task.errorMessage}</pre>
        </Notice>
      )}
      {task.waiting && <WaitingNotice {...task.waiting} />}
      <div class="columns">
        <div>
          {task.progress != null && <JsonCard title="Progress" value={task.progress} />}
          <JsonCard title="Payload" value={task.payload} />
          {task.result != null && <JsonCard title="Result" value={task.result} />}
          <Attempts task={task} />
        </div>
        <Details task={task} />
      </div>
      {dependencyCount > 0 && (
        <Card
          title="Dependencies"
          aside={
            <span class="muted">
              {formatCount(dependencies.length)} of {formatCount(dependencyCount)}
            </span>
          }
        >
          <TaskTable label="Dependencies" tasks={dependencies} />
        </Card>
      )}
    </>
  );
}

function WaitingNotice({ reason, message, until, taskId }: NonNullable<Task['waiting']>) {
  const needsOperator = reason === 'paused' || reason === 'no-worker';
  const link = (taskId || needsOperator) && (
    <a class="link" href={buildHref(taskId ? `tasks/${taskId}` : 'types')}>
      {taskId ? `See task ${taskId}` : 'See types'}
    </a>
  );
  return (
    <Notice tone={needsOperator ? 'amber' : 'blue'} title={WAITING_TITLES[reason]} aside={link}>
      {message}{' '}
      {until && (
        <>
          It can start <Time at={until} />.
        </>
      )}
    </Notice>
  );
}

function Details({ task }: { task: Task }) {
  const formatTimestamp = (at: string | null) => at && formatDateTime(at);
  const fields: Record<string, ComponentChildren> = {
    Type: <TypeLink type={task.type} />,
    About: task.ref && <RefLink to={task.ref} />,
    Group: task.group && <a href={buildHref('tasks', { group: task.group })}>{task.group}</a>,
    Key: task.key,
    Priority: formatCount(task.priority),
    'Retries used': formatCount(task.retryCount) + (task.retries === null ? '' : ` of ${formatCount(task.retries)}`),
    Worker: task.worker,
    Created: formatTimestamp(task.createdAt),
    Due: formatTimestamp(task.runAt),
    Started: formatTimestamp(task.startedAt),
    Finished: formatTimestamp(task.finishedAt),
  };
  return (
    <Card title="Details">
      <dl class="details">
        {Object.entries(fields).map(
          ([name, value]) =>
            value && (
              <div key={name}>
                <dt class="muted">{name}</dt>
                <dd>{value}</dd>
              </div>
            ),
        )}
      </dl>
    </Card>
  );
}
