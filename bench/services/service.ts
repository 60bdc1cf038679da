// What a way of making typed calls and streaming calls must offer to be measured.

export interface User {
  id: number;
  name: string;
  email: string;
  active: boolean;
}

export const ITEM: Buffer = Buffer.alloc(64, 0x5a);

export function userOf(id: number): User {
  return { id, name: 'user', email: 'user@example.com', active: true };
}

export interface ServiceClient {
  get(query: { id: number }): Promise<User>;
  /** Resolves once `count` items have been given to `onItem`. */
  stream(count: number, onItem: (item: Buffer) => void): Promise<void>;
}

export interface ServiceContender {
  /** Resolves to its address. */
  serve(variant: string | undefined): Promise<string>;
  connect(address: string, variant: string | undefined): Promise<ServiceClient>;
}
