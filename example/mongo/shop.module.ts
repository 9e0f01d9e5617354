import { Module, type DynamicModule } from '@nestjs/common';
import { MongoClient } from 'mongodb';
import { TaskQueueModule } from 'nestjs-task-queue';
import { mongoStore } from 'nestjs-task-queue/mongo';
import { MailService } from '../mail.service.js';
import { Shop } from '../shop.js';
import { MongoShop } from './shop.service.js';

@Module({
  providers: [MailService, { provide: Shop, useClass: MongoShop }],
  exports: [Shop],
})
export class MongoShopModule {
  static register(url: string): DynamicModule {
    const client = new MongoClient(url);
    return {
      module: MongoShopModule,
      imports: [TaskQueueModule.forRoot({ store: mongoStore({ client }) })],
      providers: [{ provide: MongoClient, useValue: client }],
    };
  }
}
