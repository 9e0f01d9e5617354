import { Module, type DynamicModule } from '@nestjs/common';
import { TaskQueueModule } from '../nest/task-queue.module.js';
import { parseAdminOptions, type TaskQueueAdminOptions } from './admin.options.js';
import { createAdminController } from './http/admin.controller.js';
import { TaskAdminService } from './task-admin.service.js';
import { createDashboardController } from './ui/dashboard.controller.js';

/** The admin API and the dashboard. Without this module, the queue has no routes. */
@Module({})
export class TaskQueueAdminModule {
  static register(options: TaskQueueAdminOptions): DynamicModule {
    const settings = parseAdminOptions(options);
    return {
      module: TaskQueueAdminModule,
      global: true,
      imports: [TaskQueueModule, ...settings.imports],
      controllers: [createDashboardController(settings.path), createAdminController(settings)],
      providers: [TaskAdminService],
      exports: [TaskAdminService],
    };
  }
}
