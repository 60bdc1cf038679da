import type { Channel } from '../../channel/channel.js';

/**
 * For the channel of a group that is over at this end. What fits in its window is dropped, as an unread message would be.
 * A sender that would have to wait is told that nobody reads.
 */
export function discard(channel: Channel): void {
  const review = (): void => {
    if (channel.receiver.window.full) channel.reset();
  };
  channel.consumer = { onMessage: review, onEnd: () => channel.end() };
  if (!channel.accepted) channel.accept();
  review();
}
