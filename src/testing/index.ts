export type { RecordedTask } from './recording-request-store.js';
export type { RecordedSchedule } from './recording-store.js';
export { type HandlerRun, type ContextOverrides, runBatchHandler, runHandler } from './run-handler.js';
export { runTasks, type RunTasksOptions, type TaskReport } from './run-tasks.js';
export { TaskRecorder, type TaskRecorderOptions } from './task-recorder.js';
