import { Card, Empty, PollResultView, Page } from '../components/page.js';
import { TaskTable } from '../components/task-table.js';
import { apiGet } from '../data/api.js';
import { ApiError } from '../data/http.js';
import { usePolling } from '../data/polling.js';
import { buildHref, type Query } from '../data/route.js';

const POLL_INTERVAL_MS = 5_000;

/** "1042" can be a task id, a ref id or part of an error, so each interpretation gets its own result list. */
function getSearchFilters(text: string): Array<{ title: string; filter: Query }> {
  // Users write a ref as "order 1042", "order:1042" or "#1042", and an id can itself contain those separators.
  const ids = [...new Set([text, text.split(/[\s:#]+/).at(-1)!])].filter(Boolean);
  return [
    ...ids.map((refId) => ({ title: `About row ${refId}`, filter: { refId } })),
    { title: 'With this task id', filter: { ids: text.replace(/^(task)?[\s:#]*(?=.)/i, '') } },
    { title: 'With this in their error', filter: { error: text } },
  ];
}

async function searchTasks(text: string, signal: AbortSignal) {
  const results = await Promise.all(
    getSearchFilters(text).map(async (searchFilter) => {
      const page = await apiGet('/', { ...searchFilter.filter, limit: '20' }, signal).catch((error: unknown) => {
        // A 400 means that the text is invalid for this filter, for example too long for an id.
        if (error instanceof ApiError && error.status === 400) return { tasks: [], cursor: null };
        throw error;
      });
      return { ...searchFilter, ...page };
    }),
  );
  // A list that adds no new task is omitted. In a new database, order 1 is often also task 1.
  const seenIds = new Set<string>();
  return results.filter(({ tasks, cursor }) => {
    const previousSize = seenIds.size;
    for (const { id } of tasks) seenIds.add(id);
    return seenIds.size > previousSize || cursor !== null;
  });
}

export function Search({ query }: { query: Query }) {
  const text = query.q?.trim() ?? '';
  const results = usePolling(text, async (signal) => (text ? searchTasks(text, signal) : []), POLL_INTERVAL_MS);
  return (
    <Page title={`Search for “${text}”`}>
      <PollResultView from={results}>
        {(lists) =>
          lists.length === 0 ? (
            <div class="card">
              <Empty icon="search" title="Nothing found">
                Search for a task's id, the id in its <code>ref</code>, or words from its error. Payloads are not
                searched.
              </Empty>
            </div>
          ) : (
            lists.map(({ title, filter, tasks, cursor }) => (
              <Card
                key={title}
                title={title}
                aside={
                  cursor && (
                    <a class="link" href={buildHref('tasks', { ...filter, cursor })}>
                      {tasks.length > 0 ? 'More' : 'None among the newest: search on'}
                    </a>
                  )
                }
              >
                {tasks.length > 0 && <TaskTable label={title} tasks={tasks} />}
              </Card>
            ))
          )
        }
      </PollResultView>
    </Page>
  );
}
