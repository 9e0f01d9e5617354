import { type BatchContext, type TaskContext, TaskHandler, type TaskRequestService } from 'nestjs-task-queue';
import { z } from 'zod';

class MailDto {
  to!: string;
}

enum Jobs {
  Mail = 'mail',
}

const schema = z.object({ on: z.coerce.date() });

export async function enqueueTasks(tasks: TaskRequestService): Promise<void> {
  await tasks.enqueue('anything');
  await tasks.enqueueMany([{ type: Jobs.Mail, payload: 1, priority: 2 }]);
  // @ts-expect-error: a type is a string
  await tasks.enqueue(5);
}

export class Handlers {
  @TaskHandler(Jobs.Mail)
  anyPayload(_mail: MailDto, _task: TaskContext) {}

  @TaskHandler('t', { batch: { size: 10 } })
  anyBatch(_mails: MailDto[], _batch: BatchContext) {}

  @TaskHandler('t', { payload: schema })
  converted(_payload: { on: Date }) {}

  // @ts-expect-error: the schema gives a Date
  @TaskHandler('t', { payload: schema })
  unconverted(_payload: { on: string }) {}

  // @ts-expect-error: not the DTO
  @TaskHandler('t', { payload: MailDto })
  otherThanDto(_payload: { amount: number }) {}

  // @ts-expect-error: a batch has a context of its own
  @TaskHandler('t', { batch: { size: 10 } })
  wrongContext(_mails: MailDto[], _task: TaskContext) {}

  // @ts-expect-error: a batch is an array
  @TaskHandler('t', { batch: { size: 10 } })
  notABatch(_mail: MailDto) {}
}
