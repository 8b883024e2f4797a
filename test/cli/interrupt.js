// Preloaded into a run: presses Ctrl-C as it starts to train.

const { error } = console;
console.error = (line) => {
  error(line);
  if (line.startsWith('Training ')) process.kill(process.pid, 'SIGINT');
};
