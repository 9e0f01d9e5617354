export type { TaskQueueAdminOptions } from './admin.options.js';
export type * from './admin.types.js';
export type { Redaction, Redactor } from './redact.js';
export { TaskAdminService, type AuditOptions, type BulkOptions } from './task-admin.service.js';
export { TaskQueueAdminModule } from './task-queue-admin.module.js';
