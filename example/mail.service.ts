import { Injectable, Logger } from '@nestjs/common';
import { TaskHandler } from 'nestjs-task-queue';
import { OrderMailDto } from './shop.js';

export const FULL_MAILBOX = 'full@example.com';

/** A fake mail provider that only logs. The first mail to `FULL_MAILBOX` fails, so that there is a task to retry. */
@Injectable()
export class MailService {
  private readonly logger = new Logger('Mail');
  private readonly fullMailboxes = new Set([FULL_MAILBOX]);

  async send(to: string, subject: string): Promise<void> {
    if (this.fullMailboxes.delete(to)) throw new Error(`552 The mailbox ${to} is full`);
    this.logger.log(`To ${to}: ${JSON.stringify(subject)}`);
  }

  @TaskHandler('askForReview', { payload: OrderMailDto, retries: 5 })
  async askForReview(mail: OrderMailDto): Promise<void> {
    await this.send(mail.email, `How is your ${mail.item}?`);
  }

  @TaskHandler('sendNewsletter', { schedule: { cron: '0 9 * * MON', timeZone: 'Europe/Paris' } })
  async sendNewsletter(): Promise<void> {
    await this.send('subscribers@example.com', 'New this week');
  }
}
