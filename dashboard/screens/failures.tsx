import { Empty, PollResultView, Notice, Page } from '../components/page.js';
import { BulkButton, TaskButton } from '../components/task-actions.js';
import { TypeSelect } from '../components/type-select.js';
import { Time, TypeLink } from '../components/values.js';
import { apiGet, type ApiResponse } from '../data/api.js';
import { usePolling } from '../data/polling.js';
import { navigate, buildHref, type Query } from '../data/route.js';
import { formatCount, pluralize } from '../format.js';

// The interval is long because each request reads thousands of tasks.
const POLL_INTERVAL_MS = 10_000;

export const useFailures = (type?: string) =>
  usePolling(type ?? '', (signal) => apiGet('/failures', { type }, signal), POLL_INTERVAL_MS);

export function Failures({ query: { type } }: { query: Query }) {
  return (
    <Page
      title="Failures"
      detail="Tasks in error, grouped by type and cause. They stay until someone retries or deletes them."
      aside={<TypeSelect value={type} onChange={(selectedType) => navigate('failures', { type: selectedType })} />}
    >
      <PollResultView from={useFailures(type)}>
        {(failures) => (
          <>
            {failures.truncated && (
              <Notice tone="amber" title={`Grouped from ${formatCount(failures.examined)} tasks, and there are more`}>
                Counts are lower bounds. “Retry all” still reaches every task of its group.
              </Notice>
            )}
            <div class="card">
              <FailureList {...failures} />
            </div>
          </>
        )}
      </PollResultView>
    </Page>
  );
}

export function FailureList({ groups, truncated }: ApiResponse<'/failures'>) {
  if (groups.length === 0) {
    return (
      <Empty icon="check" title="No task is in error">
        A task appears here when it has failed and has no retries left.
      </Empty>
    );
  }
  const countSuffix = truncated ? '+' : '';
  return (
    <ul class="failures">
      {groups.map((group) => (
        <li key={`${group.type} ${group.fingerprint}`}>
          <b class="count red">
            {formatCount(group.count)}
            {countSuffix}
          </b>
          <div class="main">
            <a class="mono cause" href={buildHref('tasks', group.filter)} title={`Errors like: ${group.pattern}`}>
              {group.message}
            </a>
            <p class="muted metadata">
              <TypeLink type={group.type} />
              <a href={buildHref(`tasks/${group.taskId}`)}>
                latest <Time at={group.lastAt} />
              </a>
              <span>
                first <Time at={group.firstAt} />
              </span>
            </p>
          </div>
          {group.count === 1 && !truncated ? (
            <TaskButton task={{ id: group.taskId, type: group.type, ref: null }} action="retry" inList />
          ) : (
            <BulkButton
              action="retry"
              filter={group.filter}
              subject={`${truncated ? 'at least ' : ''}${pluralize(group.count, 'task')} of ${group.type}`}
              scope={group.pattern}
            />
          )}
        </li>
      ))}
    </ul>
  );
}
