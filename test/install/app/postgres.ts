import { Injectable, Module, type OnModuleDestroy } from '@nestjs/common';
import { InjectRepository, TypeOrmModule } from '@nestjs/typeorm';
import { IsEmail } from 'class-validator';
import { TaskHandler, TaskQueueModule, TaskRequestService, type TaskContext } from 'nestjs-task-queue';
import { taskQueueMigrations } from 'nestjs-task-queue/migrations';
import { Column, DataSource, Entity, PrimaryGeneratedColumn, Repository } from 'typeorm';

@Entity()
class Entry {
  @PrimaryGeneratedColumn() id!: number;
  @Column() text!: string;
}

class MailDto {
  @IsEmail() to!: string;
}

@Injectable()
export class Shop implements OnModuleDestroy {
  readonly ledgerAtDestroy: string[] = [];

  constructor(
    @InjectRepository(Entry) private readonly entries: Repository<Entry>,
    private readonly dataSource: DataSource,
    private readonly tasks: TaskRequestService,
  ) {}

  placeOrder(to: string, shouldRollBack = false) {
    return this.dataSource.transaction(async (manager) => {
      const task = await this.tasks.enqueue('mail', { to }, { manager });
      if (shouldRollBack) throw new Error('rolled back');
      return task;
    });
  }

  @TaskHandler('mail', { payload: MailDto, retries: 1, backoff: 0 })
  async sendMail({ to }: MailDto, task: TaskContext) {
    await this.entries.save({ text: `${to} ${task.attempt}` });
    const nestedTransaction = this.dataSource.transaction(async (manager) => {
      await manager.insert(Entry, { text: 'rolled back' });
      throw new Error('roll back the savepoint');
    });
    await nestedTransaction.catch(() => undefined);
    if (task.attempt === 1 || to.startsWith('bounce')) throw new Error('rejected');
  }

  writeEntry(text: string, _task: TaskContext) {
    return this.dataSource.transaction((manager) => manager.insert(Entry, { text }));
  }

  async readLedger() {
    return (await this.entries.find({ order: { id: 'ASC' } })).map(({ text }) => text);
  }

  async onModuleDestroy() {
    this.ledgerAtDestroy.push(...(await this.readLedger()));
  }
}

@Module({
  imports: [
    TypeOrmModule.forRoot({
      type: 'postgres',
      url: process.env.DATABASE_URL,
      entities: [Entry],
      synchronize: true,
      migrations: taskQueueMigrations(),
    }),
    TypeOrmModule.forFeature([Entry]),
    TaskQueueModule,
  ],
  providers: [Shop],
  exports: [Shop],
})
export class ShopModule {}
