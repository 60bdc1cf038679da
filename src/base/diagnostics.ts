import { channel } from 'node:diagnostics_channel';
import { debuglog } from 'node:util';

/** Prints under NODE_DEBUG=ringlane. */
export const trace = debuglog('ringlane');

/** Check `hasSubscribers` before building an event. docs/observability.md lists their fields. */
export const channels = {
  peerOpen: channel('ringlane:peer:open'),
  peerClose: channel('ringlane:peer:close'),
  callStart: channel('ringlane:call:start'),
  callEnd: channel('ringlane:call:end'),
  handlerStart: channel('ringlane:handler:start'),
  handlerEnd: channel('ringlane:handler:end'),
};

export function warn(code: string, message: string): void {
  process.emitWarning(message, { type: 'RinglaneWarning', code });
}
