import { Injectable, Module, type OnApplicationShutdown, type OnModuleDestroy } from '@nestjs/common';
import { MongoClient } from 'mongodb';
import { TaskHandler, TaskQueueModule, TaskRequestService, type TaskContext } from 'nestjs-task-queue';
import { mongoStore } from 'nestjs-task-queue/mongo';

@Injectable()
export class Shop implements OnModuleDestroy {
  readonly ledgerAtDestroy: string[] = [];

  constructor(
    private readonly client: MongoClient,
    private readonly tasks: TaskRequestService,
  ) {}

  placeOrder(to: string, shouldRollBack = false) {
    return this.client.withSession((session) =>
      session.withTransaction(async () => {
        const task = await this.tasks.enqueue('mail', { to }, { session });
        if (shouldRollBack) throw new Error('rolled back');
        return task;
      }),
    );
  }

  @TaskHandler('mail', { retries: 1, backoff: 0 })
  async sendMail({ to }: { to: string }, task: TaskContext) {
    await this.writeEntry(`${to} ${task.attempt}`, task);
    if (task.attempt === 1 || to.startsWith('bounce')) throw new Error('rejected');
  }

  writeEntry(text: string, { session }: TaskContext) {
    return this.client.db().collection('entries').insertOne({ text }, { session });
  }

  async readLedger() {
    const entries = await this.client.db().collection('entries').find().sort({ _id: 1 }).toArray();
    return entries.map(({ text }) => text as string);
  }

  async onModuleDestroy() {
    this.ledgerAtDestroy.push(...(await this.readLedger()));
  }
}

@Module({
  providers: [{ provide: MongoClient, useFactory: () => MongoClient.connect(process.env.MONGODB_URL!) }],
  exports: [MongoClient],
})
class ClientModule implements OnApplicationShutdown {
  constructor(private readonly client: MongoClient) {}

  onApplicationShutdown() {
    return this.client.close();
  }
}

@Module({
  imports: [
    ClientModule,
    TaskQueueModule.forRootAsync({
      imports: [ClientModule],
      inject: [MongoClient],
      useFactory: (client: MongoClient) => ({ store: mongoStore({ client, db: client.db().databaseName }) }),
    }),
  ],
  providers: [Shop],
  exports: [Shop],
})
export class ShopModule {}
