import { type BatchContext, type TaskContext, TaskHandler, type TaskRequestService } from 'nestjs-task-queue';

class MailDto {
  to!: string;
}

class OtherDto {
  amount!: number;
}

enum Jobs {
  Mail = 'mail',
  Undeclared = 'undeclared',
}

declare module 'nestjs-task-queue' {
  interface TaskTypes {
    mail: { payload: MailDto; result: string };
    sweep: { payload: undefined };
  }
}

export async function enqueueTasks(tasks: TaskRequestService): Promise<string | null> {
  await tasks.enqueue('mail', { to: 'a' }, { delay: '1h' });
  await tasks.enqueue(Jobs.Mail, { to: 'a' });
  await tasks.enqueue('sweep');
  await tasks.enqueueMany([
    { type: 'mail', payload: { to: 'a' } },
    { type: Jobs.Mail, payload: { to: 'a' } },
    { type: 'sweep' },
  ]);
  // @ts-expect-error: no such type
  await tasks.enqueue('mial', { to: 'a' });
  // @ts-expect-error: no such type
  await tasks.enqueue(Jobs.Undeclared);
  // @ts-expect-error: wrong payload
  await tasks.enqueue('mail', { to: 5 });
  // @ts-expect-error: wrong payload
  await tasks.enqueue(Jobs.Mail, { to: 5 });
  // @ts-expect-error: no payload
  await tasks.enqueue('mail');
  // @ts-expect-error: no such option
  await tasks.enqueue('sweep', undefined, { dealy: 1 });
  // @ts-expect-error: another type's payload
  await tasks.enqueueMany([{ type: 'sweep', payload: { to: 'a' } }]);
  // @ts-expect-error: wrong payload
  await tasks.schedule('daily', { type: 'mail', cron: '@daily', payload: { to: 5 } });
  await tasks.enqueue('sweep', undefined, { runAt: Temporal.Now.instant() });
  await tasks.reschedule('1', Temporal.Now.zonedDateTimeISO());
  // @ts-expect-error: a PlainDateTime has no offset
  await tasks.reschedule('1', Temporal.Now.plainDateTimeISO());
  return (await tasks.waitFor<'mail'>('1')).result;
}

export class Handlers {
  @TaskHandler('mail', { payload: MailDto })
  async sendMail(mail: MailDto, task: TaskContext) {
    return mail.to + task.id;
  }

  @TaskHandler(Jobs.Mail, { batch: { size: 10 } })
  sendMails(mails: MailDto[], batch: BatchContext) {
    return mails.map(({ to }) => to + batch.type);
  }

  @TaskHandler('sweep')
  noPayload() {}

  // @ts-expect-error: wrong payload
  @TaskHandler('mail')
  wrongPayload(other: OtherDto) {
    return `${other.amount}`;
  }

  // @ts-expect-error: wrong result
  @TaskHandler(Jobs.Mail)
  wrongResult() {
    return 5;
  }

  // @ts-expect-error: a batch is an array
  @TaskHandler('mail', { batch: { size: 10 } })
  notABatch(mail: MailDto) {
    return [mail.to];
  }
}
