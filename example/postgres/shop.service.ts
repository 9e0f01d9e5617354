import { Injectable } from '@nestjs/common';
import { InjectRepository } from '@nestjs/typeorm';
import { TaskHandler, TaskRequestService } from 'nestjs-task-queue';
import { Repository } from 'typeorm';
import { MailService } from '../mail.service.js';
import { OrderMailDto, type Order, type PlaceOrderDto, type Shop } from '../shop.js';
import { OrderEntity } from './order.entity.js';

@Injectable()
export class PostgresShop implements Shop {
  constructor(
    @InjectRepository(OrderEntity) private readonly orders: Repository<OrderEntity>,
    private readonly tasks: TaskRequestService,
    private readonly mail: MailService,
  ) {}

  /** The order and its tasks commit together, or not at all. */
  placeOrder({ email, item }: PlaceOrderDto): Promise<Order> {
    return this.orders.manager.transaction(async (manager) => {
      const order = await manager.save(OrderEntity, { email, item });
      const mail = { orderId: order.id, email, item };
      const ref = { table: 'order', id: order.id };
      await this.tasks.enqueue('sendConfirmation', mail, { manager, ref });
      await this.tasks.enqueue('askForReview', mail, { manager, ref, delay: '7d' });
      return order;
    });
  }

  /** The injected repository joins the task's transaction, so a failed mail rolls the update back. */
  @TaskHandler('sendConfirmation', { payload: OrderMailDto })
  async sendConfirmation({ orderId, email, item }: OrderMailDto): Promise<void> {
    await this.orders.update(orderId, { confirmed: true });
    await this.mail.send(email, `Your ${item} is on its way`);
  }

  listOrders(): Promise<Order[]> {
    return this.orders.find({ order: { id: 'DESC' }, take: 100 });
  }
}
