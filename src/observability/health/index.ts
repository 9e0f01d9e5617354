export { type TaskQueueHealth, TaskQueueHealthIndicator, type TaskQueueHealthOptions } from './task-queue.health.js';
