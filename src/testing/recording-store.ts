import { TaskQueueError } from '../core/errors.js';
import { noop } from '../core/noop.js';
import type { MaintenanceStore } from '../core/store/maintenance.store.js';
import type { ScheduleDefinition, ScheduleStore } from '../core/store/schedule.store.js';
import type { StoreInfo, TaskStore } from '../core/store/task.store.js';
import { RecordingRequestStore } from './recording-request-store.js';

export interface RecordedSchedule extends Omit<ScheduleDefinition, 'payload'> {
  payload: unknown;
  nextAt: Date;
}

/** An in-memory store with the operations that `TaskRequestService` calls. Every other operation throws. */
export class RecordingStore implements TaskStore {
  readonly transactionOptionName = 'manager';
  readonly schedulesByName = new Map<string, RecordedSchedule>();
  readonly requests = new RecordingRequestStore();
  /** There is no worker to notify. */
  readonly notifier = { publish: noop };

  readonly schedules: ScheduleStore = {
    getTime: async () => new Date(),
    save: async (definition, nextAt) => {
      this.schedulesByName.set(definition.name, { ...definition, payload: JSON.parse(definition.payload), nextAt });
    },
    remove: async (name) => this.schedulesByName.delete(name),
    listDeclaredSchedules: throwUnsupported,
    listDueSchedules: throwUnsupported,
    triggerSchedules: throwUnsupported,
  };

  readonly maintenance: MaintenanceStore = {
    resolveDependents: async () => ({
      cancelledIds: this.requests.cancelFailedDependents(),
      hasReleasedTasks: false,
      hasMore: false,
    }),
    promoteDueTasks: throwUnsupported,
    listWorkers: throwUnsupported,
    expireWorker: throwUnsupported,
    deregisterWorker: throwUnsupported,
    prune: throwUnsupported,
    recordActivity: throwUnsupported,
  };

  get worker(): never {
    return throwUnsupported();
  }

  get admin(): never {
    return throwUnsupported();
  }

  async open(): Promise<StoreInfo> {
    return { installation: 'test' };
  }

  async close(): Promise<void> {}
}

function throwUnsupported(): never {
  throw new TaskQueueError(
    'INVALID_CONFIGURATION',
    'TaskRecorder supports only the methods of TaskRequestService. To run tasks, use runTasks() with a database.',
  );
}
