// Draws each drawBall-and-stick model, and rotates it on drag and on the arrow keys.
for (const canvas of document.querySelectorAll("canvas[data-model]")) {
  const model = JSON.parse(canvas.dataset.model);
  const context = canvas.getContext("2d");
  const boundingRadius = Math.max(...[...model.positions_a, ...model.edges_a.flat()].map((p) => Math.hypot(...p)));
  const scale = (0.46 * canvas.height) / (boundingRadius + 0.3);
  let rotation = new DOMMatrix().rotate(-12, 15, 0);

  const projectPoint = ([x, y, z]) => {
    const point = rotation.transformPoint({ x, y, z });
    return [canvas.width / 2 + scale * point.x, canvas.height / 2 - scale * point.y, point.z];
  };
  const drawLine = (from, to, color, width) => {
    Object.assign(context, { strokeStyle: color, lineWidth: width });
    context.beginPath();
    context.moveTo(from[0], from[1]);
    context.lineTo(to[0], to[1]);
    context.stroke();
  };
  const drawBall = ([x, y], radius, color) => {
    Object.assign(context, { fillStyle: color || "transparent", strokeStyle: color ? "white" : "black", lineWidth: 2 });
    context.setLineDash(color ? [] : [5, 4]);
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
    context.setLineDash([]);
  };

  const drawModel = () => {
    const atoms = model.positions_a.map(projectPoint);
    const parts = [
      ...model.bonds.map(([i, j]) => [Math.min(atoms[i][2], atoms[j][2]) - 0.01, () => drawLine(atoms[i], atoms[j], "#999", 0.1 * scale)]),
      ...atoms.map((atom, i) => [atom[2], () => drawBall(atom, 0.3 * scale, model.colors[i])]),
      ...model.vacancies_a.map(projectPoint).map((site) => [site[2], () => drawBall(site, 0.36 * scale, null)]),
    ];
    context.clearRect(0, 0, canvas.width, canvas.height);
    parts.sort((a, b) => a[0] - b[0]).forEach(([, drawPart]) => drawPart());
    model.edges_a.forEach(([from, to]) => drawLine(projectPoint(from), projectPoint(to), "black", 1));
    const legend = new Map(model.elements.map((element, i) => [element, model.colors[i]]));
    if (model.vacancies_a.length) legend.set("vacancy", null);
    [...legend].forEach(([name, color], row) => {
      drawBall([30, 30 + 38 * row], 13, color);
      Object.assign(context, { fillStyle: "black", font: "26px system-ui, sans-serif", textBaseline: "middle" });
      context.fillText(name, 52, 31 + 38 * row);
    });
  };
  const rotateModel = (yaw, pitch) => {
    rotation = new DOMMatrix().rotate(pitch, yaw, 0).multiply(rotation);
    drawModel();
  };

  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => event.buttons && rotateModel(event.movementX / 2, event.movementY / 2));
  canvas.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [-5, 0], ArrowRight: [5, 0], ArrowUp: [0, -5], ArrowDown: [0, 5] }[event.key];
    if (!step) return;
    event.preventDefault();
    rotateModel(...step);
  });
  drawModel();
}
