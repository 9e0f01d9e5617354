import { useState } from 'preact/hooks';
import { Empty, PollResultView, Page } from '../components/page.js';
import { Pager } from '../components/pager.js';
import type { Column } from '../components/table.js';
import { getActions, BulkButton } from '../components/task-actions.js';
import { TaskTable } from '../components/task-table.js';
import { apiGet, type ApiResponse, type TaskRow } from '../data/api.js';
import { usePolling } from '../data/polling.js';
import type { Query } from '../data/route.js';
import { formatCount, pluralize } from '../format.js';
import { getFilter, StatusTabs, TaskFilters } from './task-filters.js';

type TaskPage = ApiResponse<'/'>;

export function Tasks({ query }: { query: Query }) {
  const filter = getFilter(query);
  const listQuery = { ...filter, cursor: query.cursor };
  const key = JSON.stringify(listQuery);
  const page = usePolling(key, (signal) => apiGet('/', listQuery, signal));
  return (
    <Page title="Tasks">
      <StatusTabs filter={filter} />
      <TaskFilters filter={filter} />
      <PollResultView from={page}>{(latest) => <Results key={key} latest={latest} filter={filter} />}</PollResultView>
    </Page>
  );
}

function Results({ latest, filter }: { latest: TaskPage; filter: Query }) {
  // The page is not refreshed while rows are selected, so that an action applies to the rows that the user saw.
  const [selection, setSelection] = useState<{ page: TaskPage; rows: TaskRow[] }>();
  const page = selection?.page ?? latest;
  const selected = selection?.rows ?? [];
  const select = (rows: TaskRow[]) => setSelection(rows.length > 0 ? { page, rows } : undefined);

  return (
    <div class="card">
      {page.tasks.length === 0 ? (
        <NoTasks filtered={Object.keys(filter).length > 0} hasNextPage={page.cursor !== null} />
      ) : (
        <>
          <header>
            {selection ? (
              <SelectionBar rows={selected} onDone={() => select([])} />
            ) : (
              <FilterBar {...page} filter={filter} />
            )}
          </header>
          <TaskTable label="Tasks" tasks={page.tasks} select={createSelectColumn(page.tasks, selected, select)} />
        </>
      )}
      <Pager next={page.cursor} />
    </div>
  );
}

function createSelectColumn(
  pageRows: TaskRow[],
  selected: TaskRow[],
  select: (rows: TaskRow[]) => void,
): Column<TaskRow> {
  const isAllSelected = selected.length === pageRows.length;
  return {
    title: 'Select',
    kind: 'select',
    header: (
      <input
        type="checkbox"
        aria-label="Select this page"
        checked={isAllSelected}
        indeterminate={selected.length > 0 && !isAllSelected}
        onChange={() => select(isAllSelected ? [] : pageRows)}
      />
    ),
    cell: (task) => (
      <input
        type="checkbox"
        aria-label={`Select task ${task.id}`}
        checked={selected.includes(task)}
        onChange={() => select(selected.includes(task) ? selected.filter((row) => row !== task) : [...selected, task])}
      />
    ),
  };
}

function SelectionBar({ rows, onDone }: { rows: TaskRow[]; onDone: () => void }) {
  return (
    <>
      <span class="strong">
        {formatCount(rows.length)} selected <span class="muted">· list refresh is paused</span>
      </span>
      <div class="buttons">
        {getActions(rows.map(({ status }) => status)).map((action) => {
          const ids = rows.filter(({ status }) => getActions([status]).includes(action)).map(({ id }) => id);
          return (
            <BulkButton
              key={action}
              action={action}
              filter={{ ids }}
              subject={pluralize(ids.length, 'task')}
              onDone={onDone}
            />
          );
        })}
      </div>
    </>
  );
}

/**
 * Bulk actions apply to every page of the filter. They require a status, so that "Delete all" is limited to the current
 * tab.
 */
function FilterBar({ tasks, cursor, filter }: TaskPage & { filter: Query }) {
  const scope = Object.entries(filter).map(([name, value]) => `${name}: ${value}`);
  return (
    <>
      <span class="muted">
        {pluralize(tasks.length, 'task')}
        {cursor && ' on this page'}
      </span>
      <div class="buttons">
        {getActions(filter.status?.toUpperCase().split(',') ?? []).map((action) => (
          <BulkButton
            key={action}
            action={action}
            filter={filter}
            subject="all tasks that match, on every page"
            scope={scope.join('\n')}
          />
        ))}
      </div>
    </>
  );
}

function NoTasks({ filtered, hasNextPage }: { filtered: boolean; hasNextPage: boolean }) {
  if (hasNextPage) {
    return (
      <Empty icon="search" title="No match so far">
        A search looks at a limited number of tasks at a time. The next page searches on.
      </Empty>
    );
  }
  return filtered ? (
    <Empty icon="search" title="No task matches">
      Loosen the filters. Finished tasks are pruned when their retention is over.
    </Empty>
  ) : (
    <Empty icon="tasks" title="No tasks yet">
      They appear here when the app calls <code>enqueue()</code>.
    </Empty>
  );
}
