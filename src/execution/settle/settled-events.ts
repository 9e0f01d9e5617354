import type { EventBus } from '../../core/events.js';
import type { PendingSettlement } from '../../core/retry-policy.js';
import { createTaskEvent } from '../task-event.js';

/** Emits the event for a settlement that the store has applied. A task that was released unstarted has none. */
export function emitSettledEvent(
  events: EventBus,
  { task, status, attempt, worker, errorMessage = attempt?.error ?? '' }: PendingSettlement,
  isCompleted: boolean,
  delayMs: number,
): void {
  if (isCompleted) {
    if (events.hasListeners('completed')) events.emit('completed', createTaskEvent(task));
    return;
  }
  if (!attempt) return;
  const event = createTaskEvent(task);
  if (status === 'ERROR') return events.emit('failed', { ...event, errorMessage });
  switch (attempt.outcome) {
    case 'failed':
      return events.emit('retrying', { ...event, errorMessage, delayMs });
    case 'snoozed':
      return events.emit('snoozed', { ...event, delayMs });
    case 'crashed':
      return events.emit('rescued', { ...event, worker });
    default:
      return events.emit('interrupted', { ...event, errorMessage });
  }
}
