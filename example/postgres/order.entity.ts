import { Column, Entity, PrimaryGeneratedColumn } from 'typeorm';

@Entity('example_order')
export class OrderEntity {
  @PrimaryGeneratedColumn({ type: 'bigint' })
  id!: string;

  @Column()
  email!: string;

  @Column()
  item!: string;

  @Column({ default: false })
  confirmed!: boolean;
}
