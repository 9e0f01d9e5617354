import type { TaskRow } from '../data/api.js';
import { useQueue } from '../data/queue.js';
import { buildHref } from '../data/route.js';
import { Table, type Column } from './table.js';
import { TaskButton } from './task-actions.js';
import { NONE, RefLink, Status, Time } from './values.js';

const TIMESTAMP_BY_STATUS: Record<TaskRow['status'], [string, 'runAt' | 'startedAt' | 'finishedAt']> = {
  PENDING: ['due', 'runAt'],
  PROCESSING: ['started', 'startedAt'],
  COMPLETED: ['finished', 'finishedAt'],
  ERROR: ['failed', 'finishedAt'],
  CANCELLED: ['cancelled', 'finishedAt'],
};

export function TaskTable({ label, tasks, select }: { label: string; tasks: TaskRow[]; select?: Column<TaskRow> }) {
  const { writable } = useQueue();
  return (
    <Table
      label={label}
      rows={tasks}
      rowKey={(task) => task.id}
      columns={[
        writable && (select ?? false),
        {
          title: 'Task',
          kind: 'main',
          cell: ({ id, type }) => (
            <a class="name" href={buildHref(`tasks/${id}`)} title={`${type} ${id}`}>
              {type} <span class="id">{id}</span>
            </a>
          ),
        },
        { title: 'Status', cell: (task) => <Status of={task.status} /> },
        { title: 'About', cell: (task) => <RefLink to={task.ref} /> },
        {
          title: 'Last error',
          kind: 'fill',
          cell: ({ errorMessage }) => (errorMessage ? <span title={errorMessage}>{errorMessage}</span> : NONE),
        },
        { title: 'Retries', kind: 'number', cell: (task) => task.retryCount || NONE },
        {
          title: 'When',
          kind: 'number',
          cell: (task) => (
            <span class="muted">
              {TIMESTAMP_BY_STATUS[task.status][0]} <Time at={task[TIMESTAMP_BY_STATUS[task.status][1]]} />
            </span>
          ),
        },
        writable && {
          title: 'Actions',
          kind: 'actions',
          cell: (task) => task.status === 'ERROR' && <TaskButton task={task} action="retry" inList />,
        },
      ]}
    />
  );
}
