import { Body, Controller, Get, Post, ValidationPipe } from '@nestjs/common';
import { PlaceOrderDto, Shop, type Order } from './shop.js';

@Controller('orders')
export class OrdersController {
  constructor(private readonly shop: Shop) {}

  @Post()
  placeOrder(@Body(new ValidationPipe({ whitelist: true })) input: PlaceOrderDto): Promise<Order> {
    return this.shop.placeOrder(input);
  }

  @Get()
  listOrders(): Promise<Order[]> {
    return this.shop.listOrders();
  }
}
