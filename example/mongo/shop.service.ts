import { Injectable, type OnApplicationShutdown } from '@nestjs/common';
import { MongoClient, ObjectId, type Collection } from 'mongodb';
import { TaskHandler, TaskRequestService, type TaskContext } from 'nestjs-task-queue';
import { MailService } from '../mail.service.js';
import { OrderMailDto, type Order, type PlaceOrderDto, type Shop } from '../shop.js';

@Injectable()
export class MongoShop implements Shop, OnApplicationShutdown {
  private readonly orders: Collection<Omit<Order, 'id'>>;

  constructor(
    private readonly client: MongoClient,
    private readonly tasks: TaskRequestService,
    private readonly mail: MailService,
  ) {
    this.orders = client.db().collection('example_order');
  }

  /** The order and its tasks commit together, or not at all. */
  async placeOrder({ email, item }: PlaceOrderDto): Promise<Order> {
    const order = { email, item, confirmed: false };
    const _id = new ObjectId();
    const mail = { orderId: _id.toHexString(), email, item };
    const ref = { table: 'order', id: mail.orderId };
    await this.client.withSession((session) =>
      session.withTransaction(async () => {
        await this.orders.insertOne({ _id, ...order }, { session });
        await this.tasks.enqueue('sendConfirmation', mail, { session, ref });
        await this.tasks.enqueue('askForReview', mail, { session, ref, delay: '7d' });
      }),
    );
    return { id: mail.orderId, ...order };
  }

  /** An operation that receives `session` joins the task's transaction, so a failed mail rolls the update back. */
  @TaskHandler('sendConfirmation', { payload: OrderMailDto })
  async sendConfirmation({ orderId, email, item }: OrderMailDto, { session }: TaskContext): Promise<void> {
    await this.orders.updateOne({ _id: new ObjectId(orderId) }, { $set: { confirmed: true } }, { session });
    await this.mail.send(email, `Your ${item} is on its way`);
  }

  async listOrders(): Promise<Order[]> {
    const found = await this.orders.find().sort({ _id: -1 }).limit(100).toArray();
    return found.map(({ _id, ...order }) => ({ id: _id.toHexString(), ...order }));
  }

  onApplicationShutdown(): Promise<void> {
    return this.client.close();
  }
}
