import { IsEmail, IsString, Length } from 'class-validator';

export class PlaceOrderDto {
  @IsEmail()
  email!: string;

  @IsString()
  @Length(1, 200)
  item!: string;
}

export class OrderMailDto extends PlaceOrderDto {
  @IsString()
  orderId!: string;
}

export interface Order extends PlaceOrderDto {
  id: string;
  /** Set by the task that mails the confirmation, and rolled back if the mail fails. */
  confirmed: boolean;
}

/** The shop is written twice, in postgres/ and in mongo/. An app needs only one. */
export abstract class Shop {
  abstract placeOrder(input: PlaceOrderDto): Promise<Order>;
  abstract listOrders(): Promise<Order[]>;
}
