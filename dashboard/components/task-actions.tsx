import type { TaskFilter } from '../../src/admin/admin.types.js';
import { changeTask, apiPost, type TaskAction, type TaskRow } from '../data/api.js';
import { navigate } from '../data/route.js';
import { pluralize } from '../format.js';
import { ActionButton } from './action-button.js';
import type { IconName } from './icon.js';
import { showToast } from './toast.js';

interface ActionDefinition {
  actionLabel: string;
  successLabel: string;
  icon: IconName;
  statuses: TaskRow['status'][];
  effect: string;
  danger?: boolean;
}

const ACTIONS: Record<TaskAction, ActionDefinition> = {
  retry: {
    actionLabel: 'Retry',
    successLabel: 'Requeued',
    icon: 'retry',
    statuses: ['ERROR', 'CANCELLED'],
    effect: 'A retried task keeps its id and history, and gets a fresh allowance of attempts.',
  },
  run: {
    actionLabel: 'Run',
    successLabel: 'Brought forward',
    icon: 'play',
    statuses: ['PENDING'],
    effect: 'A pending task becomes due now. Pauses, limits and dependencies still apply.',
  },
  cancel: {
    actionLabel: 'Cancel',
    successLabel: 'Cancelled',
    icon: 'cancel',
    statuses: ['PENDING', 'PROCESSING'],
    effect: 'A pending task will not run. A running one is aborted, and its transaction rolls back.',
    danger: true,
  },
  delete: {
    actionLabel: 'Delete',
    successLabel: 'Deleted',
    icon: 'delete',
    statuses: ['COMPLETED', 'ERROR', 'CANCELLED'],
    effect: 'A finished task is removed with its payload, result and history. This cannot be undone.',
    danger: true,
  },
};

/** The actions that apply to a task in any of these statuses. */
export function getActions(statuses: string[]): TaskAction[] {
  const actions = Object.keys(ACTIONS) as TaskAction[];
  return actions.filter((action) => ACTIONS[action].statuses.some((status) => statuses.includes(status)));
}

function renderDescription(effect: string, scope?: string) {
  return (
    <>
      {scope && <pre class="scope">{scope}</pre>}
      {effect}
    </>
  );
}

interface TaskButtonProps {
  task: Pick<TaskRow, 'id' | 'type' | 'ref'>;
  action: TaskAction;
  inList?: boolean;
}

/** In a list, every action asks for confirmation, because a refresh can move another row under the pointer. */
export function TaskButton({ task, action, inList }: TaskButtonProps) {
  const { actionLabel, successLabel, icon, effect, danger } = ACTIONS[action];
  const body = renderDescription(effect, task.ref ? `${task.type} for ${task.ref.table} ${task.ref.id}` : task.type);
  return (
    <ActionButton
      icon={icon}
      kind={action === 'retry' && !inList ? 'primary' : undefined}
      confirm={
        danger || inList
          ? { title: `${actionLabel} task ${task.id}?`, body, actionLabel: `${actionLabel} task`, danger }
          : undefined
      }
      run={async () => {
        await changeTask(task.id, action);
        if (action === 'delete') navigate('tasks', { type: task.type });
        return `${successLabel} task ${task.id}.`;
      }}
    >
      {action === 'run' ? 'Run now' : actionLabel}
    </ActionButton>
  );
}

interface BulkProps {
  action: TaskAction;
  filter: TaskFilter;
  /** The object of the confirmation title, as in "Retry <subject>?". */
  subject: string;
  /** A description of `filter`, shown in the confirmation dialog. */
  scope?: string;
  onDone?: () => void;
}

export function BulkButton({ action, filter, subject, scope, onDone }: BulkProps) {
  const { actionLabel, successLabel, icon, effect, danger } = ACTIONS[action];
  const label = `${actionLabel} ${filter.ids ? 'selected' : 'all'}`;
  return (
    <ActionButton
      icon={icon}
      confirm={{
        title: `${actionLabel} ${subject}?`,
        body: renderDescription(effect, scope),
        actionLabel: label,
        danger,
      }}
      run={async () => {
        showToast('Working…', 'blue');
        const { count: changedCount, skipped, refusals } = await apiPost(`/${action}`, filter);
        onDone?.();
        const outcome = `${successLabel} ${pluralize(changedCount, 'task')}.`;
        if (skipped > 0)
          throw new Error(`${outcome} Left ${pluralize(skipped, 'task')} alone. ${refusals[0]?.message}`);
        return outcome;
      }}
    >
      {label}
    </ActionButton>
  );
}
