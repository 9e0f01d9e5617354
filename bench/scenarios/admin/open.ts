import { TaskAdminService } from 'nestjs-task-queue/admin';
import type { Trial } from '../../harness/trial.ts';
import { openOurQueue } from '../../queues/ours/load.ts';
import type { OurQueue } from '../../queues/ours/ours.ts';

/** Starts an app with `TaskAdminService` and no handlers. */
export async function openAdmin(trial: Trial): Promise<OurQueue & { admin: TaskAdminService }> {
  const queue = await openOurQueue(trial, {}, { providers: [TaskAdminService] });
  return { ...queue, admin: queue.app.context.get(TaskAdminService) };
}
