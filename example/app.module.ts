import { Module, type DynamicModule } from '@nestjs/common';
import { TaskQueueAdminModule } from 'nestjs-task-queue/admin';
import { LocalOnlyGuard } from './local-only.guard.js';
import { OrdersController } from './orders.controller.js';

@Module({
  imports: [TaskQueueAdminModule.register({ guards: [LocalOnlyGuard] })],
  controllers: [OrdersController],
})
export class AppModule {
  static register(shop: DynamicModule): DynamicModule {
    return { module: AppModule, imports: [shop] };
  }
}
