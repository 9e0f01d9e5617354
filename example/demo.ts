import type { INestApplication } from '@nestjs/common';
import { TaskRequestService } from 'nestjs-task-queue';
import { FULL_MAILBOX } from './mail.service.js';
import { Shop } from './shop.js';

/** Places two orders, and returns a line with the status of each of their tasks. */
export async function placeSampleOrders(app: INestApplication): Promise<string[]> {
  const tasks = app.get(TaskRequestService);
  const lines: string[] = [];
  for (const input of [
    { email: 'first@example.com', item: 'teapot' },
    { email: FULL_MAILBOX, item: 'kettle' },
  ]) {
    const order = await app.get(Shop).placeOrder(input);
    for (const found of await tasks.findByRef({ table: 'order', id: order.id })) {
      const task = found.type === 'sendConfirmation' ? await tasks.waitFor(found.id) : found;
      const detail = task.status === 'PENDING' ? `scheduled for ${task.runAt.toDateString()}` : task.errorMessage;
      lines.push(`order ${order.id}  ${task.type.padEnd(16)}  ${task.status.padEnd(9)}  ${detail ?? ''}`.trimEnd());
    }
  }
  return lines;
}
