import { Card } from '../components/page.js';
import { Time } from '../components/values.js';
import type { Task } from '../data/api.js';
import { formatDuration, getServerTime } from '../format.js';

const OUTCOMES: Record<Task['attempts'][number]['outcome'], [label: string, tone: string]> = {
  completed: ['Completed', 'green'],
  failed: ['Failed', 'red'],
  snoozed: ['Snoozed', 'amber'],
  interrupted: ['Interrupted', 'amber'],
  crashed: ['Lease expired', 'red'],
  cancelled: ['Cancelled', 'grey'],
};

export function Attempts({ task }: { task: Task }) {
  return (
    <Card title="Timeline" aside={<span class="muted">newest first</span>}>
      <ol class="timeline">
        {task.status === 'PROCESSING' && task.startedAt && (
          <li class="blue">
            <Step
              label="Running"
              at={task.startedAt}
              ms={Math.max(0, getServerTime() - Date.parse(task.startedAt))}
              worker={task.worker}
            />
          </li>
        )}
        {task.attempts.toReversed().map(({ outcome, startedAt, finishedAt, worker, error, stack }, index) => (
          <li key={`${startedAt} ${finishedAt}`} class={OUTCOMES[outcome][1]}>
            <Step
              label={OUTCOMES[outcome][0]}
              at={finishedAt}
              ms={Date.parse(finishedAt) - Date.parse(startedAt)}
              worker={worker}
            />
            {error && <pre>{error}</pre>}
            {stack && (
              <details open={index === 0}>
                <summary>Stack</summary>
                <pre class="code muted" tabIndex={0}>
                  {stack}
                </pre>
              </details>
            )}
          </li>
        ))}
        <li class="grey">
          <Step label="Enqueued" at={task.createdAt} />
        </li>
      </ol>
    </Card>
  );
}

function Step({ label, at, ms, worker }: { label: string; at: string; ms?: number; worker?: string | null }) {
  return (
    <p class="step">
      <span class="strong">{label}</span>
      <span class="muted">
        {ms !== undefined && formatDuration(ms)} {worker && `on ${worker}`}
      </span>
      <Time at={at} />
    </p>
  );
}
