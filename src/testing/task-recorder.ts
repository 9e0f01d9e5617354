import { createTaskNotFoundError } from '../core/errors.js';
import { serializeJson } from '../core/validation/json.js';
import {
  functionOf,
  objectOf,
  createInvalidInputError,
  listOf,
  parseId,
  type Parser,
} from '../core/validation/parsers.js';
import type { Transaction } from '../core/store/request.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { TaskType } from '../core/task.js';
import { createQueue } from '../nest/create-queue.js';
import { TaskRequestService } from '../request/task-request.service.js';
import { getServiceHandlers } from './service-handlers.js';
import type { RecordedTask } from './recording-request-store.js';
import { type RecordedSchedule, RecordingStore } from './recording-store.js';

export interface TaskRecorderOptions {
  /** Classes with `@TaskHandler` methods, whose `payload` options then validate each enqueue as in the app. */
  handlers?: Array<abstract new (...args: never[]) => object>;
}

const parseOptions = objectOf({ handlers: listOf(functionOf<object>(), 10_000) });

const parseString: Parser<string> = (value, field) => {
  if (typeof value !== 'string') throw createInvalidInputError(field, 'a string', value);
  return value;
};
const parseOutcome = objectOf({ result: serializeJson, errorMessage: parseString });

/** The real `TaskRequestService`, with all its validation, on an in-memory store instead of a database. */
export class TaskRecorder extends TaskRequestService {
  readonly #store: RecordingStore;

  constructor(options: TaskRecorderOptions = {}) {
    const { handlers = [] } = parseOptions(options, '');
    const store = new RecordingStore();
    const queue = createQueue({
      getOptions: () => ({ store: () => store }),
      discoverHandlers: () => handlers.flatMap(getServiceHandlers),
    });
    super(queue.runtime, queue.handlers);
    this.#store = store;
  }

  /** Returns all recorded tasks, or those of `type`, in enqueue order. */
  enqueued<T extends TaskType = TaskType>(type?: T): Array<RecordedTask<T>> {
    const tasks = this.#store.requests.listTasks();
    return tasks.filter((task) => type === undefined || task.type === type) as Array<RecordedTask<T>>;
  }

  /** Returns the schedules that `schedule` created and `unschedule` has not removed. */
  schedules(): RecordedSchedule[] {
    return [...this.#store.schedulesByName.values()];
  }

  /** Finishes a task as a worker would: in ERROR if `errorMessage` is set, and otherwise as COMPLETED. */
  finish(id: string, outcome: { result?: unknown; errorMessage?: string } = {}): void {
    const { result = 'null', errorMessage = null } = parseOutcome(outcome, '');
    const status = errorMessage === null ? 'COMPLETED' : 'ERROR';
    const { requests } = this.#store;
    const exists = requests.finishTask(parseId(id, 'id'), { status, result: JSON.parse(result), errorMessage });
    if (!exists) throw createTaskNotFoundError(id);
    requests.cancelFailedDependents();
  }

  clear(): void {
    this.#store.requests.clear();
    this.#store.schedulesByName.clear();
  }

  /** Accepts both `manager` and `session`, because the recorder replaces either store. */
  protected override resolveTransaction(
    store: TaskStore,
    options: { manager?: unknown; session?: unknown },
  ): Transaction | undefined {
    return store.requests.resolveTransaction(options.manager ?? options.session, undefined);
  }
}
