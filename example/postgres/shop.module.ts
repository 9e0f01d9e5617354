import { Module, type DynamicModule } from '@nestjs/common';
import { TypeOrmModule } from '@nestjs/typeorm';
import { TaskQueueModule } from 'nestjs-task-queue';
import { MailService } from '../mail.service.js';
import { Shop } from '../shop.js';
import { OrderEntity } from './order.entity.js';
import { PostgresShop } from './shop.service.js';

@Module({
  imports: [TaskQueueModule, TypeOrmModule.forFeature([OrderEntity])],
  providers: [MailService, { provide: Shop, useClass: PostgresShop }],
  exports: [Shop],
})
export class PostgresShopModule {
  static register(url: string): DynamicModule {
    return {
      module: PostgresShopModule,
      imports: [
        TypeOrmModule.forRoot({ type: 'postgres', url, entities: [OrderEntity], synchronize: true, retryAttempts: 1 }),
      ],
    };
  }
}
